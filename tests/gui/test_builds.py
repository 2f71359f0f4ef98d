"""Choosing a build and a machine in the window."""

import pytest

from layerdeck.base.json_store import preferences
from layerdeck.base.units import MIB
from layerdeck.plan.file import save_plan
from layerdeck_gui.state.running import State
from support.planning import planned


@pytest.fixture
def tight(sizer, tmp_path):
    """A saved plan that fits the built-in engine with 50 MiB to spare."""
    flags = "-ub 2048 --load-mode none"
    needed = sizer.dry_run(planned("gpt-oss-20b", flags=flags)).usage["CUDA0"].used // MIB
    save_plan(planned("gpt-oss-20b", f"CUDA0={needed + 1024 + 50}M", flags), tmp_path / "p.toml")
    return tmp_path / "p.toml"


def use_build(app, path):
    app.window.flows.builds.use(str(path))
    app.idle()


def test_a_build_changes_the_figures_and_the_command_and_says_so_but_never_the_machine(
    app, tight, older_server
):
    app.open(tight)
    plan = app.plan
    assert app.confirmed().has_room
    use_build(app, older_server)
    assert not app.confirmed().has_room
    assert "more on CUDA0" in app.message and "no longer fits" in app.message
    command = app.command
    assert command.startswith(str(older_server)) and "--no-mmap" in command
    app.menu(app.space.header.build_menu, "Built-in engine")
    app.idle()
    assert app.confirmed().has_room and "now fits" in app.message
    assert app.plan == plan and not app.document.modified


def test_a_saved_plan_that_the_remembered_build_overflows_says_why(launch, tight, older_server):
    first = launch()
    use_build(first, older_server)
    first.window.close()
    app = launch()
    app.open(tight)
    assert "fits on the built-in engine" in app.message and str(older_server) in app.message
    app.press("Use the built-in engine")
    assert app.confirmed().has_room


def test_a_remembered_build_that_is_gone_is_named(launch, tmp_path):
    preferences.set("server", str(tmp_path / "llama-server"))
    app = launch()
    app.idle()
    assert "built-in engine is used" in app.message


def test_machine_and_build_are_chosen_before_a_model_is_open(app, tiny_path, programs):
    app.menu(app.window.start.machine_menu, "Add a virtual")
    dialog = app.dialog()
    dialog.memory.setText("7 GiB")
    app.press("Add", dialog)
    use_build(app, programs)
    assert app.window.start.build.text() == "My llama-server"
    app.open(tiny_path)
    assert app.plan.machine["CUDA0"].capacity == 7168 * MIB
    assert app.confirmed().build.path.startswith(str(programs))


@pytest.mark.parametrize("answer", ["Run with them", "Run without them"])
def test_a_run_asks_before_a_flag_writes_files(app, tiny, programs, tmp_path, answer):
    written = tmp_path / "server.log"
    save_plan(planned(tiny, "", f"--log-file '{written}'"), tmp_path / "p.toml")
    use_build(app, programs)
    app.open(tmp_path / "p.toml")
    app.press("Run")
    app.until(lambda: "writes files" in app.message)
    assert app.running.state is State.IDLE
    app.run(answer)
    assert written.exists() == (answer == "Run with them")


def test_typed_rules_are_pins_for_fit_as_on_the_command_line(app):
    app.open("sample:gpt-oss-20b")
    app.space.show_tab("Rules")
    app.space.place.rules.editor.setPlainText(r"blk\.[0-3]\.ffn_.*_exps=CPU")
    app.press("Apply these rules")
    app.window.flows.fitting.fit("placement")
    app.idle()
    assert app.device_of("blk.0.ffn_up_exps.weight") == "CPU"
    assert app.device_of("blk.4.ffn_up_exps.weight") == "CUDA0"
