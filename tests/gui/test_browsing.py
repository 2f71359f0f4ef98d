from PySide6.QtCore import Qt

from layerdeck_gui.tabs.tensor_model import SIZE


def test_the_tree_filters_by_text_or_regex_and_sorts(app, qtmodeltester):
    app.open("sample:gpt-oss-20b")
    tab = app.space.tensors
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
    demo.sweep(demo.space.map, demo.cell(2, "KV cache"), demo.cell(3, "Expert down"))
    rows = demo.space.tensors.tree.selectionModel().selectedRows()
    assert [row.data() for row in rows] == ["Layer 2", "Layer 3"]


def test_metadata_can_be_searched(demo):
    tab = demo.space.metadata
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
    demo.window.files.save(tmp_path / "mine.toml")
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
    lane = demo.space.lanes.lanes["HTP0"]
    assert "virtual" in lane.about.text()
    demo.confirmed()
    assert [part for part, _ in lane.gauge.chunks] == ["weights", "context"]
