"""Ordinary clicks, kills and a full disk, none of which may cost the user any work."""

import shutil
import sys
from pathlib import Path

import psutil
import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMessageBox

from layerdeck.base.files import data_dir
from layerdeck.hardware.computers import MY_COMPUTER
from layerdeck.hardware.machine import described, parse_device
from layerdeck.hardware.profiles import load_profile, profile_names, save_profile
from layerdeck.library.sources import load_plan
from layerdeck.workflows.autosave import Autosave
from layerdeck.workflows.conversation import Conversation
from support.planning import planned

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and limits")
TWO_CARDS = [parse_device(text) for text in ("CPU=64G", "CUDA0=24G", "CUDA1=12G")]


@pytest.fixture
def answer(qapp):
    """Answers Qt's real dialogs in turn: a name to type, a button to press or a thing to do."""
    steps, timer = [], QTimer(interval=20)

    def take_step():
        dialog = QApplication.activeModalWidget()
        if not isinstance(dialog, QFileDialog | QMessageBox):
            return
        step = steps.pop(0) if steps else None
        if step is None:
            dialog.reject()
        elif callable(step):
            timer.stop()
            step()
            timer.start()
        elif isinstance(dialog, QFileDialog):
            dialog.findChild(QLineEdit, "fileNameEdit").setText(str(step))
            dialog.accept()
        else:
            next(button for button in dialog.buttons() if button.text() == step).click()

    timer.timeout.connect(take_step)
    timer.start()
    yield lambda *more: steps.extend(more)
    timer.stop()
    assert steps == []


def stored_chat(model):
    return [message["content"] for message in Conversation.of(model).messages]


@pytest.mark.parametrize("suffix", ["toml", "csv"])
def test_a_name_typed_without_its_suffix_replaces_nothing_unasked(app, answer, tmp_path, suffix):
    app.open("sample:gpt-oss-20b")
    saves = {
        "toml": app.window.flows.files.ask_and_save,
        "csv": lambda: app.space.place.buffers._ask_and_save("csv"),
    }
    typed, file = tmp_path / "Qwen3.5", tmp_path / f"Qwen3.5.{suffix}"
    answer(typed)
    saves[suffix]()
    first = file.read_bytes(), file.stat().st_ino
    app.open("sample:Llama-3.2")
    answer(typed, "Choose another name", tmp_path / "other")
    saves[suffix]()
    assert (file.read_bytes(), file.stat().st_ino) == first
    answer(typed, "Replace it")
    saves[suffix]()
    assert file.stat().st_ino != first[1]
    assert file.read_bytes() == (tmp_path / f"other.{suffix}").read_bytes()


def test_a_model_that_arrives_behind_a_save_dialog_is_not_what_is_saved(app, answer, tmp_path):
    files = app.window.flows.files
    app.open("sample:gpt-oss-20b")
    first = app.plan
    files.save()
    app.open("sample:Llama-3.2")
    app.press("Save", app.dialog())
    assert [load_plan(path) for path in data_dir().glob("plans/*/*.toml")] == [first]
    assert (app.document.path, app.plan.model.name[:9]) == (None, "Llama-3.2")

    second = app.plan
    answer(lambda: app.open("sample:gpt-oss-20b"), tmp_path / "second.toml")
    files.ask_and_save()
    assert (load_plan(tmp_path / "second.toml"), app.document.path) == (second, None)


def test_a_profile_that_is_not_on_show_takes_a_second_press(app):
    save_profile(rig := described(TWO_CARDS, "Rig"))
    app.document.open(planned("Llama-3.2"))
    app.menu(app.space.header.machine_menu, "Edit or save")
    editor = app.dialog()
    editor.name.setText("rig")
    for button in ("Delete profile", "Save profile"):
        app.press(button, editor)
        assert f"Press {button} again" in editor.problem.text()
        assert load_profile("Rig") == rig
    app.press("Save profile", editor)
    assert load_profile("Rig").names == ("CUDA0",)

    editor.table.item(1, 2).setText("10 GiB")
    app.press("Save profile", editor)
    edited = load_profile("Rig")
    assert edited == editor.machine()
    app.press("Delete profile", editor)
    assert profile_names() == []
    app.press("Save profile", editor)
    assert load_profile("Rig") == edited


@pytest.mark.parametrize("by_menu", [True, False])
def test_describing_my_computer_asks_before_it_replaces_the_profile(launch, by_menu):
    save_profile(mine := described(TWO_CARDS, MY_COMPUTER))
    app = launch()
    if by_menu:
        app.menu(app.window.start.machine_menu, "Describe")
    asker = app.dialog() if by_menu else app.window.first_steps.question
    app.until(asker.form.isEnabled)
    app.press("This is my computer", asker)
    assert "again to replace it" in asker.problem.text()
    assert load_profile(MY_COMPUTER) == mine
    app.press("This is my computer", asker)
    assert load_profile(MY_COMPUTER) != mine


def test_an_edit_is_stored_while_its_dry_run_is_stuck(app):
    app.open("sample:gpt-oss-20b")
    app.confirmed()
    workers = psutil.Process().children()
    for worker in workers:
        worker.suspend()
    try:
        app.type_setting("context", "1536")
        app.until(Autosave().found)
        assert not app.document.confirmed
    finally:
        for worker in workers:
            worker.resume()
    assert load_plan(Autosave().found()[0].path).context == 1536


def test_unsaved_plans_stay_until_they_are_discarded(launch):
    for number in range(1, 26):
        Autosave().job(planned("Llama-3.2", flags=f"-c {256 * number}"))()
    app = launch()
    dict(app.window.flows.files.earlier_work())["All unsaved plans (25)…"]()
    dialog = app.dialog()
    newest, *others = Autosave().found()
    app.press("Discard", dialog)
    assert newest.path.exists()
    app.press("Discard", dialog)
    assert Autosave().found() == others
    oldest = load_plan(others[-1].path)
    dialog.list.setCurrentRow(23)
    app.press("Open", dialog)
    app.idle()
    assert app.plan == oldest


def test_a_second_window_leaves_the_first_ones_chat(launch, tiny):
    first, second = launch(), launch()
    for app in (first, second):
        app.open(tiny.source)
    first.run()
    reply = first.ask("Hello", 4)
    first.window.close()
    second.space.run.chat.system.setPlainText("Be brief.")
    second.window.close()
    assert (stored_chat(tiny), Conversation.of(tiny).system) == (["Hello", reply], "Be brief.")


def test_a_question_is_stored_when_it_is_asked_and_stays_after_closing(app, tiny):
    app.open(tiny.source)
    app.run()
    chat = app.space.run.chat
    chat.input.setPlainText("Hello")
    QTest.keyClick(chat.input, Qt.Key.Key_Return)
    assert stored_chat(tiny) == ["Hello"]
    app.window.close()
    assert stored_chat(tiny) == ["Hello"]


@posix
@pytest.mark.parametrize("then", ["wait", "close", "open another"])
def test_a_chat_that_met_a_full_disk_is_stored_once_there_is_room(app, tiny, then):
    import resource

    app.open(tiny.source)
    app.run()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        reply = app.ask("Hello", 4)
        assert "conversation could not be kept" in app.message
        if then == "close":
            assert not app.window.close()
        elif then == "open another":
            app.press("Unload")
            app.open("sample:Llama-3.2")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored_chat(tiny) == []
    if then == "wait":
        app.until(lambda: stored_chat(tiny))
    else:
        assert app.window.close()
    assert stored_chat(tiny) == ["Hello", reply]


@posix
def test_the_window_tightens_what_earlier_releases_left_open(launch):
    shutil.copytree(Path(__file__).parents[1] / "faults/data/version-2", data_dir())
    patterns = ("conversations", "conversations/*", "unsaved", "unsaved/*", "benchmarks.json")
    paths = [path for pattern in patterns for path in data_dir().glob(pattern)]
    for path in paths:
        path.chmod(0o755 if path.is_dir() else 0o644)
    launch().idle()
    assert sorted(path.stat().st_mode & 0o777 for path in paths) == [0o600] * 4 + [0o700] * 2
