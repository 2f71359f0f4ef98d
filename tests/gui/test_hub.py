from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from layerdeck_gui.dialogs.hub import FIT, SPEED
from support.hub import serving


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny_path):
    with serving(monkeypatch, tmp_path) as hub:
        hub.add("o/tiny", dict.fromkeys(("tiny-F16.gguf", "tiny-Q8_0.gguf"), tiny_path))
        yield hub


def test_pick_a_gated_quant_plan_it_download_it_and_run(hub, app, tmp_path):
    hub.token = "hf_made_up"
    app.press("From Hugging Face…")
    dialog = app.dialog()
    QTest.keyClicks(dialog.address, "o/tiny")
    QTest.keyClick(dialog.address, Qt.Key.Key_Return)
    app.until(lambda: "token" in dialog.problem.text())
    QTest.keyClicks(dialog.token, hub.token)
    app.press("List quants", dialog)
    app.idle()
    rows = [dialog.table.topLevelItem(n) for n in range(2)]
    assert all(row.text(FIT).startswith("Fits") and "tokens/s" in row.text(SPEED) for row in rows)
    app.press("Plan without downloading", dialog)
    app.idle()
    assert (app.plan.model.source, app.plan.model.files) == ("hf:o/tiny:Q8_0", ())

    app.document.change_settings("Context", context=768)
    planned = app.plan
    app.press("Run")
    hub.flowing.clear()
    app.press("Download")
    app.press("Stop download")
    hub.flowing.set()
    app.press("Resume")
    app.until(lambda: app.plan.model.files)
    assert replace(app.plan, model=planned.model) == planned
    app.run()
    app.window.flows.files.save(tmp_path / "plan.toml")
    written = [tmp_path / "plan.toml", *(tmp_path / "layerdeck-home").rglob("*")]
    assert not any(hub.token.encode() in file.read_bytes() for file in written if file.is_file())


def test_a_download_that_waits_says_why_and_can_be_stopped(hub, app):
    hub.storage.failures = [(503, {"Retry_After": 500})]
    downloading = app.window.flows.downloading
    downloading.start("hf:o/tiny:Q8_0")
    app.until(lambda: "Trying again in 500 s" in downloading.label.text())
    app.press("Stop download")
    app.press("Resume")
    app.until(lambda: "is downloaded" in app.message)
