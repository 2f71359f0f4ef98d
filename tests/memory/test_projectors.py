"""A projector's buffers, and the files that the server would refuse as one."""

import os
from pathlib import Path

import pytest

from layerdeck.base.units import MIB
from layerdeck.hardware.buffers import Owner
from layerdeck.memory.companions.projector import size_projector
from layerdeck.memory.figures import Verdict
from layerdeck.memory.instant import instant_estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from layerdeck.model.writer import encode_value
from layerdeck.plan.edits import change_settings
from support.cardless import load
from support.companions import ENCODERS, write_vision_projector
from support.planning import planned
from support.skeletons import write_skeleton

CARDS = "CUDA0=24G CUDA1=12G"
WIDTH = 2048  # of Llama 3.2 1B


@pytest.fixture(scope="module")
def projectors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("projectors")
    return {kind: write_vision_projector(folder / f"{kind}.gguf", kind, WIDTH) for kind in ENCODERS}


def plan_with(path, flags="", model="Llama-3.2"):
    return planned(model, CARDS, f"--mmproj '{path}' {flags}")


def in_mib(buffers):
    return {b.device: (round(b.weights / MIB, 2), round(b.compute / MIB, 2)) for b in buffers}


def test_a_projector_has_buffers_of_its_own(sizer, projectors):
    figures = sizer.size(plan_with(projectors["gemma3"]))
    assert {buffer.owner for buffer in figures.companions} == {Owner.PROJECTOR}
    assert figures.verdict is Verdict.FITS
    without = instant_estimate(change_settings(figures.plan, projector=""), figures)
    assert Owner.PROJECTOR not in {buffer.owner for buffer in without.buffers}


@pytest.mark.parametrize(
    ("flags", "device", "without_device_flag"),
    [
        ("-dev CUDA1,CUDA0", "CUDA1", "CUDA0"),
        ("-dev none", "CPU", "CUDA0"),
        ("-dev CUDA0 --mmproj-device CUDA1", "CUDA1", "CUDA0"),
        ("--mmproj-device none", "CPU", "CUDA0"),
        ("--no-mmproj-offload", "CPU", "CPU"),
        ("--no-mmproj-offload --mmproj-device CUDA1", "CUDA1", "CPU"),
    ],
)
def test_it_goes_where_the_server_puts_it(sizer, projectors, flags, device, without_device_flag):
    plan = plan_with(projectors["idefics3"], flags)
    for has_device_flag, expected in ((True, device), (False, without_device_flag)):
        buffers = size_projector(plan, sizer.dry_runner, has_device_flag).buffers
        assert [(b.device, b.compute) for b in buffers if b.weights] == [(expected, 21 * MIB)]


def test_a_refused_trial_of_flash_attention_is_not_counted_twice(sizer, tmp_path):
    odd_heads = {"clip.vision.attention.head_count": encode_value("u32", 16)}  # of 48 each
    path = write_vision_projector(tmp_path / "odd.gguf", "idefics3", WIDTH, odd_heads)
    tried, off = (in_mib(sizer.size(plan_with(path, f)).companions) for f in ("", "-fa off"))
    assert tried["CUDA0"] == off["CUDA0"] == (214.59, 76)


def test_a_large_image_and_a_batch_of_images_get_an_allowance(sizer, projectors):
    def times_the_reserve(kind, flags=""):
        usage = sizer.size(plan_with(projectors[kind], flags)).usage["CUDA0"]
        reserved = size_projector(plan_with(projectors[kind], flags), sizer.dry_runner).buffers[0]
        return 1 + usage.allowance / reserved.compute

    assert times_the_reserve("qwen3vl_merger") == pytest.approx(4096 / 2116)
    assert times_the_reserve("qwen3vl_merger", "--image-max-tokens 1024") == 1
    assert times_the_reserve("gemma3") == 1
    assert times_the_reserve("gemma3", "--mtmd-batch-max-tokens 2560") == pytest.approx(10)


def test_a_replaced_file_is_sized_again_even_with_its_old_date(sizer, tmp_path):
    path = write_vision_projector(tmp_path / "mmproj.gguf", "idefics3", WIDTH)
    edited, written = plan_with(path), path.stat().st_mtime_ns
    size_projector(edited, sizer.dry_runner)
    write_vision_projector(path, "gemma3", WIDTH)
    os.utime(path, ns=(written, written))
    assert in_mib(size_projector(edited, sizer.dry_runner).buffers)["CUDA0"] == (809.38, 121.25)


def test_what_the_server_would_not_load_is_refused(sizer, projectors, tiny_path, tmp_path):
    new_type = {"clip.projector_type": encode_value("str", "novel")}
    more_blocks = {"clip.vision.block_count": encode_value("u32", 13)}
    unknown = write_vision_projector(tmp_path / "unknown.gguf", "idefics3", WIDTH, new_type)
    short = write_vision_projector(tmp_path / "short.gguf", "idefics3", WIDTH, more_blocks)
    reasons = {
        plan_with(tmp_path / "missing.gguf"): "missing.gguf: no such file",
        plan_with(tmp_path): "is a folder",
        plan_with(tiny_path): "tiny.gguf is not a projector",
        plan_with(unknown): "rejects unknown.gguf: unknown projector type: novel.",
        plan_with(short): "rejects short.gguf: unable to find tensor v.blk.12",
        plan_with(projectors["gemma3"], model="Llama-3.1"): "are 2,048 wide",
        plan_with(projectors["gemma3"], "--no-mmproj-offload", "Llama-3.1"): "takes 4,096",
        plan_with(projectors["gemma3"], "--mmproj-device CUDA7"): "no device 'CUDA7'",
    }
    for plan, reason in reasons.items():
        figures = sizer.size(plan)
        assert figures.verdict is Verdict.REFUSED
        assert reason in figures.problem


def test_a_projector_at_a_url_is_unsized(sizer):
    plan = planned("Llama-3.2", CARDS, "--mmproj-url http://127.0.0.1:1/mmproj.gguf")
    assert sizer.size(plan).verdict is Verdict.UNKNOWN


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_an_engine_without_libmtmd_leaves_it_unsized(projectors, programs, tmp_path, monkeypatch):
    for library in (*programs.glob("libllama.*"), *programs.glob("libggml*")):
        Path(tmp_path, library.name).symlink_to(library)
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    with Sizer() as sizer:
        figures = sizer.size(plan_with(projectors["idefics3"]))
    assert figures.verdict is Verdict.UNKNOWN
    assert "without libmtmd" in figures.unsized[0]


def test_the_real_back_end_agrees(sizer, projectors, programs, cardless_cuda, tmp_path):
    model = open_file(write_skeleton("Llama-3.2", tmp_path))
    plan = plan_with(projectors["qwen3vl_merger"], "--mmproj-device CUDA1", model)
    real, usage = load(plan, programs, cardless_cuda), sizer.size(plan).usage
    assert real.loaded
    buffers = {card: usage[card].used - usage[card].allowance for card in real.held}
    assert buffers == pytest.approx(real.held, abs=MIB)
