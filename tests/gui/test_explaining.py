from pathlib import Path

from layerdeck.hardware.machine import described, parse_device
from layerdeck.memory.figures import Verdict
from support.builds import TOO_LONG, cramped_build

LOG = Path(__file__).parents[1] / "explain" / "logs" / "oom.log"


def test_a_dropped_log_leads_to_a_plan_that_fits_in_one_click(app):
    app.window.flows.machines.use(described(map(parse_device, ("CUDA0=12G", "CPU=64G"))))
    app.open("sample:Qwen3-30B")
    app.window.flows.exchange.take_file(str(LOG))
    dialog = app.dialog()
    app.until(lambda: "CUDA0 ran out of memory" in dialog.repairs.toPlainText())
    app.press("Open the nearest plan", dialog)
    assert app.confirmed().verdict is Verdict.FITS and app.plan.cpu_experts


def test_a_run_that_runs_out_of_memory_is_explained(app, programs, tiny_path, tmp_path):
    app.window.flows.builds.use(cramped_build(programs, tmp_path).path)
    app.idle()
    app.open(tiny_path)
    app.type_setting("context", str(TOO_LONG))
    app.press("Run")
    app.until(lambda: "ran out of memory" in app.message)
    assert "cache" in app.message
