"""After Import, the window is not green on a guess."""

import pytest
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel

from layerdeck.base.units import GIB
from layerdeck.hardware.machine import Origin
from layerdeck.library.sources import open_plan
from layerdeck.workflows.autosave import Autosave
from support.planning import planned

RUN = "llama-server -m /x/gpt-oss-20b-MXFP4.gguf -ngl 99"


def is_green(app):
    app.until(lambda: not app.document.is_waiting)
    labels = app.space.findChildren(QLabel)
    return any(label.property("tone") == "good" and label.isVisible() for label in labels)


def paste(app, text):
    app.window.flows.files.adopt(planned("gpt-oss-20b", "CUDA0=14G CPU=64G"), [])
    assert is_green(app)
    before = app.plan
    app.window.flows.exchange.import_text(text)
    app.press("Import", app.dialog())
    app.until(lambda: app.plan != before)


def is_noted(app, words):
    return any(words in note.text for note in app.space.place.notes.notes)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"{RUN} -c 2048 $EXTRA_ARGS", "$EXTRA_ARGS"),
        (f"[Service]\nEnvironmentFile=/etc/llama\nExecStart={RUN} -c 2048", "/etc/llama"),
        (f"systemd-run -p MemoryMax=2G {RUN} -c 2048 -cmoe --no-mmap", "limits host memory"),
        ("llama-server -m /x/gpt-oss-20b-F16.gguf -c 2048", "stands for it"),
        (f"{RUN} -c 2048 -dev CUDA0,CUDA1", "CUDA1"),
    ],
)
def test_an_import_on_a_guess_is_not_green_and_its_note_stays(app, text, named):
    paste(app, text)
    assert not is_green(app)
    app.until(lambda: is_noted(app, named))


def test_setting_a_value_settles_it_and_undo_brings_it_back(app):
    paste(app, f"{RUN} -c $(cat context)")
    editors = app.space.place.settings.editors
    editors["context"].lineEdit().editingFinished.emit()  # as when the focus passes through
    assert not is_green(app)
    app.type_setting("context", "8k")
    assert is_green(app)
    app.document.step(forward=False)
    assert app.plan.left_out and not is_green(app)


def test_fit_and_the_autosave_keep_what_an_import_found(app):
    paste(app, f"systemd-run -p MemoryMax=32G {RUN} -ncmoe 24 -c 2048 -ub $(cat ub)")
    before = app.plan
    app.press("Fit")
    app.until(lambda: app.plan != before)
    assert not is_green(app)
    app.until(lambda: any(open_plan(kept.path)[0] == app.plan for kept in Autosave().found()))
    assert (app.plan.left_out, app.plan.memory_limit) == (before.left_out, 32 * GIB)
    assert before.left_out


@pytest.mark.parametrize("size", ["", "12 GiB"], ids=["the guess", "another"])
@pytest.mark.parametrize(
    ("flags", "name"), [("-dev CUDA1", "CUDA1"), ("--rpc 127.0.0.1:1", "RPC0")]
)
def test_an_assumed_device_is_described_once_its_size_is_given(app, flags, name, size):
    paste(app, f"{RUN} -c 2048 -ncmoe 12 {flags}")
    assert app.plan.machine[name].origin is Origin.ASSUMED and not is_green(app)
    app.space.place.lanes.lanes[name].change.click()
    dialog = app.dialog()
    QTest.keyClicks(dialog.memory, size)
    app.press("Change", dialog)
    assert app.plan.machine[name].origin is Origin.VIRTUAL and is_green(app)
