"""The window's save dialogs, answered with a file that is there already."""

import shutil

import pytest
from PySide6.QtWidgets import QFileDialog

from layerdeck.base.errors import InputError
from layerdeck.formats.targets.registry import FORMATS


@pytest.fixture
def answer(monkeypatch):
    def choose(path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(path), ""))

    return choose


def export_dialog(app, target):
    app.window.flows.exchange.export()
    dialog = app.dialog()
    dialog.formats.setCurrentRow(list(FORMATS).index(target))
    app.until(dialog.confirm.isEnabled)
    return dialog


def test_no_dialog_replaces_a_model(demo, answer, tiny_path, tmp_path):
    answer(model := shutil.copy(tiny_path, tmp_path / "model.toml"))
    demo.window.flows.files.ask_and_save()
    assert "is a GGUF file" in demo.message
    with pytest.raises(InputError, match="is a GGUF file"):
        demo.space.place.buffers.save(model)
    dialog = export_dialog(demo, "bash")
    demo.press("Save…", dialog)
    assert "is a GGUF file" in dialog.problem.text()
    assert model.read_bytes() == tiny_path.read_bytes()


def test_saving_a_plan_over_another_file_names_the_backup(demo, answer, tmp_path):
    (file := tmp_path / "pyproject.toml").write_text("[project]\n")
    answer(file)
    demo.window.flows.files.ask_and_save()
    assert "pyproject.toml.bak" in demo.message
    assert (tmp_path / "pyproject.toml.bak").read_text() == "[project]\n"


def test_an_export_into_a_named_entry_shows_what_it_loses_first(demo, answer, tmp_path):
    other = "[q]\r\nmodel = /модели/q.gguf\r\n".encode("cp1251")
    (file := tmp_path / "presets.ini").write_bytes(old := other + b"[mine]\r\nswa-full = true\r\n")
    answer(file)
    dialog = export_dialog(demo, "preset")
    dialog.entry.setText("mine")
    demo.press("Save…", dialog)
    assert "mine no longer sets swa-full" in dialog.losses.text()
    assert file.read_bytes() == old
    demo.press("Save anyway", dialog)
    assert "Updated the entry mine" in demo.message
    assert file.read_bytes().startswith(other + b"[mine]\r\nmodel = ")
