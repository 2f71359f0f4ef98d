"""Split mode tensor: each card's real share, and what the engine refuses."""

import json
import shlex
from dataclasses import replace

import pytest

from layerdeck.base.units import GIB, MIB
from layerdeck.cli import execute
from layerdeck.memory.figures import Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from support.cardless import load
from support.planning import by_name, planned
from support.skeletons import write_skeleton

TWO = "CUDA0=24G CUDA1=24G"


def cards(count):
    return " ".join(f"CUDA{number}=24G" for number in range(count))


@pytest.mark.parametrize("flags", ["-ts 2,1 -ncmoe 3", "-ts 3,1 -nkvo"])
def test_against_a_live_server(sizer, programs, cardless_cuda, tmp_path, flags):
    model = open_file(write_skeleton("Qwen3-30B", tmp_path, experts=8))
    plan = planned(model, TWO, f"-sm tensor {flags}")
    figures, real = sizer.size(plan), load(plan, programs, cardless_cuda)
    assert figures.refused is not real.loaded
    if real.loaded:
        ours = {card: figures.usage[card].used for card in plan.devices}
        assert ours == pytest.approx(real.held, abs=MIB)


@pytest.mark.parametrize(
    ("devices", "flags", "reason"),
    [
        (TWO, "-sm tensor -fa off", "requires flash_attn"),
        (TWO, "-sm tensor --moe-cache-mib 1024 -cmoe", "MoE cache"),
        (TWO, "-sm tensor -dev none", "needs >= 1 devices"),
        (TWO, r"-sm tensor -ot 'blk\.0\.ffn_up=CUDA0'", "pinned to CUDA0"),
        (TWO, r"-sm tensor -ot 'blk\.0\.ffn_up=CUDA1'", "pinned to CUDA1"),
        (TWO, "-sm tensor -ctk iq4_nl -ctv iq4_nl", "unsupported mul_mat split states"),
        (TWO, "-sm tensor -ot attn_q=CPU", "GGML_ASSERT"),
        (TWO, "-sm tensor -ts 3,1 -nkvo", "GGML_ASSERT"),
        (TWO, "-sm row", "CUDA0 does not support split buffers"),
        ("SYCL0=24G Vulkan0=24G", "-sm row", "Vulkan0 does not support split buffers"),
    ],
)
def test_what_the_engine_refuses_is_refused(sizer, devices, flags, reason):
    figures = sizer.size(planned("gpt-oss-20b", devices, flags))
    assert figures.verdict is Verdict.REFUSED
    assert reason in figures.problem


def test_an_abort_leaves_the_worker_sound(sizer):
    plan = planned("Llama-3.2", TWO, "-sm tensor")
    by_layer = replace(plan, split_mode="layer")
    runner = sizer.dry_runner
    worker, before = runner.worker(), (runner.run(plan), runner.run(by_layer))
    assert sizer.size(planned("Llama-3.2", TWO, "-sm tensor -ot ffn_up=CPU")).refused
    assert (runner.run(plan), runner.run(by_layer)) == before
    assert runner.worker() is worker


def test_the_first_prompt_needs_room_too(sizer, tmp_path):
    """The cardless server grew by 256 MiB on each card when it was sent 2,100 tokens."""
    model = open_file(write_skeleton("Qwen3-30B", tmp_path, full_tokenizer=False, experts=16))
    flags = "-sm tensor -ub 2048"
    roomy = sizer.size(planned(model, cards(3), flags))
    assert roomy.exchange_size == 256 * MIB
    barely = (roomy.usage["CUDA2"].used + GIB) // MIB + 200
    tight = sizer.size(planned(model, f"{TWO} CUDA2={barely}M", flags))
    assert (roomy.verdict, tight.verdict) == (Verdict.FITS, Verdict.UNKNOWN)
    assert "no room on CUDA2" in tight.unsized[0]


def test_cards_of_one_back_end_share_their_pinned_buffer(sizer):
    buffers = by_name(sizer.size(planned("gpt-oss-20b", TWO, "-sm tensor -cmoe --no-mmap")))
    assert set(buffers) == {"CUDA0", "CUDA1", "CUDA_Host"}
    assert buffers["CUDA_Host"].weights > 9 * GIB


def test_the_fitters_compute_buffer_is_on_every_card(sizer):
    plan = planned("Llama-3.2", TWO, "-sm tensor")
    usage = Sizer(as_fitter=True, dry_runner=sizer.dry_runner).size(plan).usage
    assert usage["CUDA0"].compute == usage["CUDA1"].compute
    assert usage["CUDA0"].compute > sizer.size(plan).usage["CUDA0"].compute


@pytest.mark.parametrize(
    ("devices", "mode"), [("SYCL0=24G SYCL1=24G", "row"), ("Vulkan0=24G Vulkan1=24G", "tensor")]
)
def test_a_split_that_is_not_sized_exactly_is_never_green(sizer, devices, mode):
    figures = sizer.size(planned("Llama-3.2", devices, f"-sm {mode}"))
    assert figures.unsized and figures.verdict is Verdict.UNKNOWN


@pytest.fixture
def report_on(capfd, tmp_path):
    def run(command, options):
        script = tmp_path / "command.txt"
        script.write_text(command)
        assert execute(["plan", *shlex.split(options), "--from", str(script), "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return run


def test_an_architecture_without_tensor_mode_is_refused(sizer, report_on):
    reason = "not implemented for architecture 'deepseek2'"
    figures = sizer.size(planned("DeepSeek-V3", TWO, "--cpu-moe -sm tensor"))
    assert figures.verdict is Verdict.REFUSED and reason in figures.problem
    report = report_on(
        "llama-server -m /m/DeepSeek-V3-Q4_K_M.gguf -c 8192 --cpu-moe --split-mode tensor",
        "sample:DeepSeek-V3 --device CUDA0=24G --device CUDA1=24G --device CPU=512G",
    )
    assert reason in json.dumps(report["notes"])


def test_without_a_ratio_the_smaller_card_gets_half(sizer):
    plan = planned("Qwen3-30B", "CUDA0=24G CUDA1=8G CPU=64G", "-c 8192 -sm tensor")
    figures = sizer.size(plan)
    assert figures.usage["CUDA0"].used == pytest.approx(figures.usage["CUDA1"].used, abs=MIB)
    assert figures.usage["CUDA0"].has_room and figures.verdict is Verdict.OVER
