import shutil
import subprocess
import sys
import time

import psutil
from PySide6.QtWidgets import QPushButton

from layerdeck.base.files import data_dir
from layerdeck.library.sources import load_plan
from layerdeck.workflows.autosave import Autosave
from layerdeck_gui.state.running import State
from support.driver import PATIENCE
from support.tiny import write_tiny_model

# The real command, with one edit made as soon as the model is open.
EDITING_APP = """
from PySide6.QtCore import QTimer
from layerdeck_gui import app, window
show = window.Window.show
def show_and_edit(self):
    edit = lambda: self.state.document.change_settings("Context", context=1536)
    self.state.document.model_changed.connect(lambda: QTimer.singleShot(0, edit))
    show(self)
window.Window.show = show_and_edit
app.main()
"""


def drafted():
    return sorted(load_plan(draft.path).settings.context for draft in Autosave().found())


def edit(app, context):
    app.type_setting("context", str(context))
    app.until(lambda: not app.window.state.tasks.pending and context in drafted())
    app.idle()


def test_unsaved_work_comes_back_after_a_kill_and_only_once(launch, tiny_path, tmp_path):
    with subprocess.Popen([sys.executable, "-c", EDITING_APP, str(tiny_path)]) as process:
        deadline = time.monotonic() + PATIENCE / 1000
        while not drafted() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
    app = launch()
    [link] = [b for b in app.window.start.findChildren(QPushButton) if "Unsaved" in b.text()]
    link.click()
    app.idle()
    assert (app.plan.settings.context, app.document.modified) == (1536, True)
    edit(app, 768)
    app.open(Autosave().found()[0].path)
    edit(app, 512)
    assert drafted() == [512]
    app.window.flows.files.save(tmp_path / "kept.toml")
    app.idle()
    assert drafted() == []


def test_a_save_does_not_replace_the_changes_of_another_window(demo, launch, tmp_path):
    path = tmp_path / "shared.toml"
    demo.window.flows.files.save(path)
    other = launch()
    other.open(path)
    edit(demo, 512)
    edit(other, 768)
    assert drafted() == [512, 768]
    demo.window.flows.files.save()
    other.window.flows.files.save()
    assert other.message == "shared.toml was changed elsewhere, so it was not replaced."
    assert (load_plan(path), other.document.modified) == (demo.plan, True)
    other.press("Replace it")
    assert load_plan(path) == other.plan
    edit(other, 1024)
    other.window.flows.files.save()
    assert load_plan(path) == other.plan


def test_with_an_unwritable_data_folder_it_plans_and_warns_before_a_loss(launch, tiny_path):
    data_dir().parent.mkdir()
    data_dir().write_text("a file, where the folder should be")
    app = launch()
    app.open(tiny_path)
    app.type_setting("context", "512")
    assert app.confirmed().has_room
    app.until(lambda: "could not be kept" in app.message)
    edited = app.plan
    app.open("sample:gpt-oss-20b")
    assert app.plan == edited
    app.press("Go on without it")
    assert app.plan.model.source.startswith("sample:")
    app.type_setting("context", "768")
    assert not app.window.close()
    app.press("Go on without it")
    assert not app.window.isVisible()


def test_a_file_replaced_while_open_is_caught_at_run(app, tiny_path, tmp_path):
    path = shutil.copy(tiny_path, tmp_path / "model.gguf")
    app.open(path)
    write_tiny_model(path, layers=2)
    app.press("Run")
    app.until(lambda: "has changed since it was opened" in app.message)
    assert app.running.state is State.IDLE


def test_an_endless_chat_template_can_be_stopped(app, tmp_path, monkeypatch):
    monkeypatch.setattr("layerdeck.engine.build._compiled_server", lambda: "")
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    write_tiny_model(tmp_path / "model.gguf", 1, {"tokenizer.chat_template": loops})
    app.open(tmp_path / "model.gguf")
    app.run()
    app.space.run.chat.input.setPlainText("Hello")
    worker = psutil.Process(app.running.runner.pids[0])
    before = worker.children(recursive=True)
    app.press("Send")
    app.until(lambda: worker.children(recursive=True) != before)
    app.press("Stop")
    app.until(lambda: app.running.state is State.READY)
    assert (app.message, worker.children(recursive=True)) == ("", before)
