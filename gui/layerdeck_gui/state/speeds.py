"""The speed estimate in the window, and the measured runs that calibrate it."""

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.messages import Reply
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import bandwidths
from layerdeck.speed.estimate import Calibration, Speed, breakdown
from layerdeck.tune.bench.records import calibration_for, record_reply
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.routing import Routing
from layerdeck_gui.state.running import Running
from layerdeck_gui.state.setup import Setup

_TOKENS_WORTH_TIMING = 16


class Speeds(QObject):
    changed = Signal()

    def __init__(
        self, document: Document, setup: Setup, running: Running, routing: Routing, tasks: Tasks
    ) -> None:
        super().__init__()
        self._document, self._running, self._routing = document, running, routing
        self._setup, self._tasks = setup, tasks
        self._loading = Latest(tasks)
        self._subject: object = None
        self.calibration: Calibration | None = None  # None until the host has been measured
        document.plan_changed.connect(self._follow)
        routing.use_changed.connect(self.changed)
        running.replied.connect(self._record)

    def of(self, plan: Plan) -> Speed | None:
        if self.calibration is None or not plan.model.tensors or plan.model.kind != "model":
            return None
        context, use = self._document.figures.layer_context, self._routing.use_of(plan)
        return self.calibration.speed(breakdown(plan, context, use=use).time)

    def _follow(self) -> None:
        plan = self._document.plan
        if self._subject != (subject := (plan.model, plan.machine, self._setup.build)):
            self._subject, self.calibration = subject, None
            self.reload()

    def reload(self) -> None:
        plan, runner = self._document.plan, self._setup.build.path

        def load(_check: object) -> Calibration:
            bandwidths(plan.machine)  # measures the host the first time, which is slow
            return calibration_for(plan, runner)

        self._loading.submit(load, self._use)

    def _use(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.changed.emit()

    def _record(self, reply: Reply | None) -> None:
        plan, build, sizer = self._running.plan, self._running.build, self._setup.sizer
        if plan is None or reply is None or reply.tokens < _TOKENS_WORTH_TIMING:
            return

        use, depth = self._routing.use_of(plan), self._running.traffic.cached_tokens or reply.tokens

        def record() -> None:
            time = breakdown(plan, sizer.estimate(plan).layer_context, depth=depth, use=use).time
            record_reply(plan, time, reply.speed, build.path)

        self._tasks.run(record, lambda _: self.reload(), lambda _: None)
