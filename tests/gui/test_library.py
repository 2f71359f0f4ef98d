import shutil

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from layerdeck.library.local import trash
from support.library import write_projector, write_small
from support.skeletons import write_skeleton


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def stocked(app, folder):
    panel = app.window.library
    panel.add_folder(folder)
    app.idle()
    panel.list.setCurrentIndex(panel.rows.index(0))
    return panel


def names(panel):
    return [entry.name for entry in panel.rows.entries]


def test_an_empty_library_says_what_to_do(app, qtbot):
    app.idle()
    assert "Add the folder" in app.window.library.empty.text()
    with qtbot.waitSignal(app.window.library.hub_requested):
        app.window.library.hub.click()


def test_search_sort_and_remove_the_folder(app, folder, tiny_path):
    shutil.copy(tiny_path, folder)
    write_small(folder / "a.gguf")
    panel = stocked(app, folder)
    assert names(panel) == ["a", "tiny"]
    app.menu(panel.menu, "Sort by size")
    assert (names(panel), panel.selected.name) == (["tiny", "a"], "a")
    QTest.keyClicks(panel.search, "TIN")
    assert names(panel) == ["tiny"]
    app.menu(panel.menu, "Stop looking in")
    app.idle()
    assert not panel.library.entries


def test_opening_makes_room_offers_the_projector_and_lists_the_plan(app, folder, tiny_path):
    shutil.copy(tiny_path, folder)
    projector = write_projector(folder / "mmproj-F16.gguf")
    panel = stocked(app, folder)
    app.press("Open model")
    app.press("Use the projector")
    assert app.plan.settings.projector == str(projector)
    assert not panel.isVisible()
    app.window.flows.files.save(folder / "mine.toml")
    app.idle()
    assert [plan.name for plan in panel.selected.plans] == ["mine.toml"]


def test_the_choice_to_show_it_is_remembered(launch, tiny_path):
    first = launch()
    first.open(tiny_path)
    first.until(first.window.isActiveWindow)
    QTest.keyClick(first.window, Qt.Key.Key_L, Qt.KeyboardModifier.ControlModifier)
    assert first.window.library.isVisible()
    first.window.close()
    second = launch()
    second.open(tiny_path)
    assert second.window.library.isVisible()


def test_all_shards_go_to_the_trash_only_after_a_yes(app, folder, tmp_path, monkeypatch):
    # The system's own trash is the user's, so the files go to a folder of the test.
    monkeypatch.setattr(trash, "send2trash", lambda path: path.rename(tmp_path / path.name))
    write_skeleton("gpt-oss-120b", folder, full_tokenizer=False)
    panel = stocked(app, folder)
    files = panel.selected.files
    for answer, left in (("Cancel", len(files)), ("Move to the trash", 0)):
        panel.details.trash.click()
        next(b for b in app.dialog().buttons() if b.text().replace("&", "") == answer).click()
        app.idle()
        assert sum(path.exists() for path in files) == left
    assert not names(panel)
