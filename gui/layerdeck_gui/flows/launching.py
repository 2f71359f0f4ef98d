"""What pressing Run does: start the plan, or say why it can't run here and offer what can."""

import shlex
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.build import Build
from layerdeck.engine.builds.find import known_paths
from layerdeck.formats.llamacpp.consent import needing_consent, risk_of
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.secrets import masked
from layerdeck.hardware.machine import Machine
from layerdeck.library.hub.names import is_hub_source
from layerdeck.model import samples
from layerdeck.plan.plan import Plan
from layerdeck.workflows.running import (
    Readiness,
    loopback_twin,
    needs_no_devices,
    readiness,
    unapplied,
)
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.flows.builds import Builds
from layerdeck_gui.flows.files import Files
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Messages, Offer
from layerdeck_gui.state.running import Running, State
from layerdeck_gui.state.setup import Setup


class Launcher(QObject):
    download_requested = Signal(str)

    def __init__(
        self,
        document: Document,
        setup: Setup,
        running: Running,
        builds: Builds,
        files: Files,
        tasks: Tasks,
        messages: Messages,
    ) -> None:
        super().__init__()
        self._document, self._setup, self._running = document, setup, running
        self._builds, self._files, self._messages = builds, files, messages
        self._checking = Latest(tasks)
        running.start_requested.connect(self.launch)

    def launch(self) -> None:
        self._messages.clear()
        plan, build = self._document.plan, self._setup.build
        if needs_no_devices(plan):
            self._ask_or_start()
        else:
            checked = partial(self._checked, plan, build)
            self._checking.submit(lambda _: readiness(plan, build), checked)

    def _checked(self, plan: Plan, build: Build, ready: Readiness) -> None:
        if self._running.state is not State.IDLE:
            return
        if (plan, build) != (self._document.plan, self._setup.build):
            self.launch()
        elif ready.obstacle:
            self._messages.say("warning", ready.obstacle, self._offers(plan, ready.here))
        else:
            self._ask_or_start()

    def _ask_or_start(self) -> None:
        risky = needing_consent(self._document.plan, self._running.agreed)
        # The built-in engine is no server, so it has no use for such flags.
        if not risky or self._setup.build.is_built_in:
            self._start()
            return
        what = "; ".join(f"{shlex.join(group)[:80]} {risk_of(group)}" for group in masked(risky))
        offers = [
            Offer("Run with them", partial(self._start, risky)),
            Offer("Run without them", self._start),
        ]
        self._messages.say("warning", f"This plan has flags that need your word: {what}.", offers)

    def _start(self, agreed: Sequence[Group] = ()) -> None:
        self._running.agreed.update(agreed)
        self._running.start(self._document.plan)
        self._messages.say("warning", unapplied(self._document.plan, self._setup.build))

    def _offers(self, plan: Plan, here: Machine) -> list[Offer]:
        if not plan.model.files and is_hub_source(plan.model.source):
            return [Offer("Download", partial(self.download_requested.emit, plan.model.source))]
        if not plan.model.files:
            tiny = samples.PREFIX + samples.TINY
            return [Offer("Try the tiny MoE", partial(self._files.open, tiny))]
        offers = []
        if self._setup.build.is_built_in and (paths := known_paths()):
            offers.append(Offer("Use my llama-server", partial(self._builds.use, paths[0])))
        where = ", ".join(here.names) or "the CPU"
        return [
            *offers,
            Offer(f"Run on {where}", partial(self._run_on, here)),
            Offer("Run on loopback devices", partial(self._run_on, loopback_twin(plan, here))),
        ]

    def _run_on(self, machine: Machine) -> None:
        self._document.set_machine(machine, "Move to devices that can run")
        self._ask_or_start()
