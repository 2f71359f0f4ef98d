"""What pressing Run does: start the plan, or say why it can't run here and offer what can."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.builds.programs import known_servers
from layerdeck.engine.runners.base import run_obstacle
from layerdeck.hardware.machine import Machine, with_loopback_devices
from layerdeck.library.hub.names import is_hub_source
from layerdeck.model import samples
from layerdeck.plan.plan import Plan
from layerdeck_gui.flows.files import Files
from layerdeck_gui.flows.machines import Machines
from layerdeck_gui.frame.banner import Banner, Offer
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running, State


class Launcher(QObject):
    download_requested = Signal(str)

    def __init__(
        self, document: Document, running: Running, machines: Machines, files: Files, banner: Banner
    ) -> None:
        super().__init__()
        self._document, self._running, self._banner = document, running, banner
        self._machines, self._files = machines, files
        running.start_requested.connect(self.launch)

    def launch(self) -> None:
        self._banner.hide()
        if not self._document.plan.model.files or all(
            device.endpoint for device in self._document.plan.listed
        ):
            self._check(Machine(self._document.plan.machine.cpu))
        else:
            self._document.tasks.run(self._machines.runnable, self._check)

    def _check(self, here: Machine) -> None:
        plan = self._document.plan
        if self._running.state is not State.IDLE:
            return
        if obstacle := run_obstacle(plan, here.names):
            self._banner.say("warning", obstacle, self._offers(plan, here))
        else:
            self._running.start(plan)

    def _offers(self, plan: Plan, here: Machine) -> list[Offer]:
        if not plan.model.files and is_hub_source(plan.model.source):
            return [("Download", partial(self.download_requested.emit, plan.model.source))]
        if not plan.model.files:
            return [("Try the tiny MoE", lambda: self._files.open(samples.PREFIX + samples.TINY))]
        where = ", ".join(here.names) or "the CPU"
        stand_ins = with_loopback_devices(
            Machine(here.cpu, name="Loopback"), len(plan.devices), here.cpu.capacity
        )
        own: list[Offer] = [
            ("Use my llama-server", partial(self._machines.use_server, program))
            for program in known_servers()[:1]
            if not self._machines.server
        ]
        return [
            *own,
            (f"Run on {where}", lambda: self._run_on(here)),
            ("Run on loopback devices", lambda: self._run_on(stand_ins)),
        ]

    def _run_on(self, machine: Machine) -> None:
        self._document.set_machine(machine, "Move to devices that can run")
        self._running.start(self._document.plan)
