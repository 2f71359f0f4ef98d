"""The speed estimate in the window, and the measured runs that calibrate it."""

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.messages import Reply
from layerdeck.plan.plan import Plan
from layerdeck.tune.bench.records import calibration_for, record_reply
from layerdeck.tune.speed.bandwidth import bandwidths
from layerdeck.tune.speed.estimate import Calibration, Speed, token_time
from layerdeck_gui.common.tasks import Latest
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running

_TOKENS_WORTH_TIMING = 16


class Speeds(QObject):
    changed = Signal()

    def __init__(self, document: Document, running: Running) -> None:
        super().__init__()
        self._document, self._running = document, running
        self._loading = Latest(document.tasks)
        self._subject: object = None
        self.calibration: Calibration | None = None  # None until the host has been measured
        document.plan_changed.connect(self._follow)
        running.replied.connect(self._record)

    def of(self, plan: Plan) -> Speed | None:
        if self.calibration is None or not plan.model.tensors or plan.model.kind != "model":
            return None
        return self.calibration.speed(token_time(plan, self._document.figures.layer_context))

    def _follow(self) -> None:
        plan = self._document.plan
        if self._subject != (subject := (plan.model, plan.machine, self._running.server)):
            self._subject, self.calibration = subject, None
            self.reload()

    def reload(self) -> None:
        plan, runner = self._document.plan, self._running.server or ""

        def load(_check: object) -> Calibration:
            bandwidths(plan.machine)  # measures the host the first time, which is slow
            return calibration_for(plan, runner)

        self._loading.submit(load, self._use)

    def _use(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.changed.emit()

    def _record(self, reply: Reply | None) -> None:
        plan, sizer, runner = self._running.plan, self._document.sizer, self._running.server or ""
        if plan is None or reply is None or reply.tokens < _TOKENS_WORTH_TIMING:
            return

        def record() -> None:
            time = token_time(plan, sizer.best_effort(plan).layer_context)
            record_reply(plan, time, reply.speed, runner)

        self._document.tasks.run(record, lambda _: self.reload(), lambda _: None)
