from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QMenuBar,
    QSlider,
    QTabBar,
)

from layerdeck.hardware.machine import Device, Origin, described
from layerdeck.plan.edits import new_plan
from layerdeck.plan.file import save_plan
from layerdeck_gui.place.tensor_model import SIZE


def test_the_tree_filters_by_text_or_regex_and_sorts(app, qtmodeltester):
    app.open("sample:gpt-oss-20b")
    tab = app.space.place.tensors
    tab.filter.setText("mxfp4 down")
    assert tab.count.text().startswith("24 tensors")
    tab.regex.setChecked(True)
    tab.filter.setText(r"^blk\.1[01]\.attn_q\.")
    assert tab.count.text().startswith("4 tensors")
    qtmodeltester.check(tab.model, force_py=True)
    tab.filter.setText("blk(")
    assert "never closed" in tab.count.text()
    tab.filter.clear()
    tab.grouping.setCurrentText("Flat list")
    tab.tree.sortByColumn(SIZE, Qt.SortOrder.DescendingOrder)
    assert {tab.model.index(row, 0).data() for row in (0, 1)} == {
        "output.weight",
        "token_embd.weight",
    }


def test_one_selection_is_shared_by_the_map_and_the_tree(demo):
    demo.sweep(demo.space.place.map, demo.cell(2, "KV cache"), demo.cell(3, "Expert down"))
    rows = demo.space.place.tensors.tree.selectionModel().selectedRows()
    assert [row.data() for row in rows] == ["Layer 2", "Layer 3"]


def test_metadata_can_be_searched(demo):
    tab = demo.space.place.metadata
    tab.search.setText("expert_used")
    assert [tab.table.topLevelItem(0).text(n) for n in (0, 1)] == [
        "qwen2moe.expert_used_count",
        "2",
    ]
    assert tab.table.topLevelItemCount() == 1


def test_a_bad_file_is_one_sentence_and_the_plan_stays(demo, tmp_path):
    before = demo.plan
    (tmp_path / "page.gguf").write_text("not a model at all")
    demo.open(tmp_path / "page.gguf")
    assert (demo.message, demo.plan) == ("page.gguf is not a GGUF file.", before)


def test_a_saved_plan_opens_the_same_in_another_window(demo, launch, tmp_path):
    demo.slide(0, 3)
    demo.drag_box((6, "Router"), (7, "Router"), "RPC0")
    assert demo.window.windowTitle().count("•") == 1
    demo.window.flows.files.save(tmp_path / "mine.toml")
    assert "•" not in demo.window.windowTitle()
    other = launch()
    other.open(tmp_path / "mine.toml")
    assert other.plan == demo.plan


def test_a_virtual_device_gets_a_lane(demo):
    demo.menu(demo.space.header.machine_menu, "Add a virtual")
    dialog = demo.dialog()
    dialog.name.setText("htp0")
    dialog.memory.setText("three")
    demo.press("Add", dialog)
    assert "is not a size" in dialog.problem.text()
    dialog.memory.setText("3 GB")
    demo.press("Add", dialog)
    demo.drag_layers(7, 7, "HTP0")
    lane = demo.space.place.lanes.lanes["HTP0"]
    assert "virtual" in lane.about.text()
    demo.confirmed()
    assert [part for part, _ in lane.gauge.chunks] == ["weights", "context"]


def test_a_plan_from_another_computer_is_moved_here_on_request(app, tiny, tmp_path):
    card = Device("SYCL7", 8 << 30, "Somebody else's card", Origin.DETECTED)
    save_plan(new_plan(tiny, described([card])), tmp_path / "theirs.toml")
    app.open(tmp_path / "theirs.toml")
    assert app.plan.devices == ("SYCL7",)
    app.press("Move it to this one")
    assert "What was on SYCL7 is now on" in app.message


def test_every_control_has_a_name_for_screen_readers(demo):
    kinds = (QAbstractButton, QAbstractItemView, QComboBox, QAbstractSpinBox, QLineEdit, QSlider)
    controls = [widget for kind in kinds for widget in demo.window.findChildren(kind)]
    ours = [
        w
        for w in controls
        if not isinstance(w.parent(), (*kinds, QTabBar, QMenuBar)) and not w.window().parent()
    ]
    unnamed = [
        w for w in ours if not (w.accessibleName() or (isinstance(w, QAbstractButton) and w.text()))
    ]
    assert len(ours) > 50 and unnamed == []


def test_charts_save_as_png_and_csv(demo, tmp_path):
    demo.space.show_tab("Memory")
    for name in ("buffers.png", "buffers.csv"):
        demo.space.place.buffers.save(tmp_path / name)
    assert (tmp_path / "buffers.png").read_bytes().startswith(b"\x89PNG")
    first = demo.document.figures.buffers[0]
    row = f"{first.name},planned,{first.weights},{first.context},{first.compute}"
    assert (tmp_path / "buffers.csv").read_text().splitlines()[1] == row


def test_a_dropped_file_opens_and_the_theme_and_recent_files_come_back(launch, tiny_path):
    app, dropped = launch(), QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(str(tiny_path))])
    keys = (Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    app.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, dropped, *keys))
    app.until(lambda: app.document.is_open)
    app.window.theme.set_mode("dark")
    app.idle()
    app.window.close()
    again = launch()
    assert (again.window.theme.name, again.window.flows.files.recent()) == (
        "dark",
        [str(tiny_path)],
    )
