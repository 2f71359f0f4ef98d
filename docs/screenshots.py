"""Draws the manual's pictures from the real window: xvfb-run python docs/screenshots.py"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QApplication

from layerdeck.hardware import catalogue
from layerdeck.plan.edits import set_cpu_experts
from layerdeck_gui.state.running import State
from layerdeck_gui.window import Window

IMAGES = Path(__file__).parent / "images"


def wait(window: Window, until: Callable[[], object] = lambda: True, seconds: float = 0.5) -> None:
    """Until the window has been idle, with the condition true, for some seconds."""
    since = time.monotonic()
    while time.monotonic() - since < seconds:
        QApplication.processEvents()
        time.sleep(0.005)
        if window.state.tasks.pending or not until():
            since = time.monotonic()


def save(window: Window, name: str) -> None:
    window.state.messages.clear()
    wait(window)
    window.grab().save(str(IMAGES / f"{name}.png"))


def add_cards(window: Window, *titles: str) -> None:
    machine = window.state.document.plan.machine
    for entry in filter(None, map(catalogue.look_up, titles)):
        machine = machine.with_device(entry.device(machine))
    window.state.document.set_machine(machine, "Add devices")


def planning(window: Window) -> None:
    window.theme.set_mode("dark")
    window.flows.files.open("sample:Qwen3-235B")
    wait(window)
    add_cards(window, "RTX 3060")
    window.flows.fitting.fit()
    wait(window)
    window.workspace.show_tab("Memory")
    wait(window, seconds=1)
    save(window, "window")


def running(window: Window) -> None:
    window.theme.set_mode("light")
    window.flows.files.open("sample:tiny")
    wait(window)
    window.state.document.edit(set_cpu_experts(window.state.document.plan, 3), "Slide")
    window.state.running.toggle()
    wait(window, lambda: window.state.running.state is State.READY)
    window.workspace.run.chat.limit.setValue(96)
    window.workspace.run.chat.input.setPlainText("Say something, random weights.")
    window.workspace.run.chat.send.click()
    wait(window)  # A longer wait would never end, since a running server is polled.
    window.workspace.command.hide()  # it names a temporary folder
    save(window, "running")


def tuning(window: Window) -> None:
    window.theme.set_mode("dark")
    window.workspace.show_tab("Experts")
    window.workspace.tune.experts.record.click()
    wait(window)
    window.workspace.tune.tuner.minutes.setValue(1)
    window.workspace.tune.tuner.start.click()
    wait(window, seconds=1)
    save(window, "tuning")


def main() -> None:
    application = QApplication([])
    application.setStyle("Fusion")
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="layerdeck-") as home:
        os.environ["LAYERDECK_HOME"] = home
        # The library would otherwise list this computer's own models.
        os.environ |= dict.fromkeys(("HOME", "USERPROFILE", "HF_HOME"), home)
        window = Window()
        window.showNormal()
        window.resize(1440, 860)
        for scene in (planning, running, tuning):
            scene(window)
        window.close()


if __name__ == "__main__":
    main()
