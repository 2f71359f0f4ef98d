"""The longest time that the GUI thread answers nothing, through each of a user's tasks."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QDialog

from speed_desk import Desk, wait
from speed_figure import KIMI, Figure, Inputs, milliseconds, with_cards

_LIMIT = 0.1
_BEAT_MS = 2


def longest_stall(desk: Desk, task: Callable[[], object]) -> float:
    """The longest gap between the beats of a timer, until all that the task started is over."""
    beats = [time.perf_counter()]
    timer = QTimer(interval=_BEAT_MS, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: beats.append(time.perf_counter()))
    timer.start()
    task()
    desk.settle()
    timer.stop()
    return max(map(float.__sub__, beats[1:], beats))


def _filter(desk: Desk) -> None:
    tensors = desk.space.place.tensors
    desk.space.show_tab("Tensors")
    for regex, text in ((False, "ffn_up_exps"), (True, r"blk\.1.\.attn")):
        tensors.regex.setChecked(regex)
        for length in (*range(len(text) + 1), 0):
            wait(0.03)
            tensors.filter.setText(text[:length])


def _export(desk: Desk) -> None:
    desk.space.header.export.click()
    desk.settle()
    for dialog in desk.window.findChildren(QDialog):
        dialog.close()


def _switch_theme(desk: Desk) -> None:
    for mode in ("dark", "light"):
        desk.window.theme.set_mode(mode)
        wait(0.2)


def _run_and_chat(desk: Desk) -> None:
    desk.run()
    desk.ask("Tell me about the sea.", 32)
    desk.window.state.running.stop()


def tasks(desk: Desk, inputs: Inputs) -> Iterator[tuple[str, list[Callable[[], object]]]]:
    window, space = desk.window, desk.space
    yield f"open {KIMI}", [partial(window.flows.files.open, str(inputs.skeletons[KIMI]))]
    yield "show each tab", [partial(space.show_tab, title) for title in space.pages]
    yield "filter the tensors", [partial(_filter, desk)]
    yield "Fit", [space.header.fit.click]
    yield "the export dialog", [partial(_export, desk)]
    yield "switch the theme", [partial(_switch_theme, desk)]
    window.flows.machines.use(with_cards(0))
    desk.open(inputs.trained)
    yield "run and chat", [partial(_run_and_chat, desk)]


def figures(inputs: Inputs) -> Iterator[Figure]:
    with closing(Desk(1)) as desk:
        for title, steps in tasks(desk, inputs):
            stall = max(longest_stall(desk, step) for step in steps)
            yield Figure(
                f"Longest stall: {title}",
                milliseconds(stall),
                "",
                "",
                f"under {milliseconds(_LIMIT)}",
                stall < _LIMIT,
            )
