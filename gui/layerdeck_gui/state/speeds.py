"""The speed estimate in the window, and the measured runs that calibrate it."""

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.messages import Reply
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import bandwidths
from layerdeck.speed.estimate import Calibration, Speed, breakdown
from layerdeck.speed.prediction import learn
from layerdeck.speed.records import calibration_for, setup_of
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.routing import Routing
from layerdeck_gui.state.running import Running
from layerdeck_gui.state.setup import Setup

_TOKENS_WORTH_TIMING = 16


class SpeedState(QObject):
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
        subject = (plan.model, plan.machine, setup_of(plan), self._setup.build)
        if subject != self._subject:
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
        plan, sizer = self._running.plan, self._setup.sizer
        if plan is None or reply is None or reply.tokens < _TOKENS_WORTH_TIMING:
            return
        if sizer.build != self._running.build:  # The user has chosen another since the load.
            sizer = sizer.for_build(self._running.build)
        use, depth = self._routing.use_of(plan), self._running.traffic.cached_tokens or reply.tokens

        def record() -> None:
            learn(sizer.estimate(plan), reply.speed, depth, use)

        self._tasks.run(record, lambda _: self.reload(), lambda _: None)
