"""What LoRA adapters and control vectors take, and the files that the server can't use as one."""

import pytest

from layerdeck.base.units import MIB
from layerdeck.hardware.buffers import Owner
from layerdeck.memory.companions.adapters import size_adapters
from layerdeck.memory.figures import Verdict
from layerdeck.model.shards import open_file
from support.cardless import load
from support.companions import write_control_vector, write_lora
from support.planning import planned, sample
from support.skeletons import write_skeleton

CARDS = "CUDA0=24G CUDA1=12G"


@pytest.fixture(autouse=True)
def adapters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lora(tmp_path / "all.gguf", sample("Llama-3.2"), "blk", rank=64)
    write_lora(tmp_path / "qv.gguf", sample("Llama-3.2"), "attn_[qv]")
    write_control_vector(tmp_path / "mood.gguf", 2048, range(1, 16))


def test_adapters_are_buffers_of_their_own(sizer):
    figures = sizer.size(planned("Llama-3.2", CARDS, "--lora all.gguf -ngl 9"))
    assert {buffer.owner for buffer in figures.companions} == {Owner.ADAPTER}
    assert not any(buffer.mapped for buffer in figures.companions)
    assert figures.verdict is Verdict.FITS


def test_an_adapter_follows_the_weight_that_it_adapts(sizer):
    plan = planned("Llama-3.2", CARDS, "--lora qv.gguf -dev CUDA0 -ot attn_v=CPU")
    weights = {b.device: b.weights for b in sizer.size(plan).companions if b.weights}
    pairs = 16 * 16 * 2  # layers, rank and bytes of a value
    assert weights == {"CUDA0": pairs * (2048 + 2048), "CPU": pairs * (2048 + 512)}


def test_an_adapter_of_repacked_weights_is_in_plain_memory(sizer):
    figures = sizer.size(planned("Llama-3.2", CARDS, "--lora all.gguf -dev none"))
    assert [(b.name, b.weights) for b in figures.companions] == [("CPU (adapter)", 86 * MIB)]


def test_quotes_protect_a_comma(sizer, tmp_path):
    (tmp_path / "all.gguf").rename(tmp_path / "a,b.gguf")
    plan = planned("Llama-3.2", CARDS, """--lora '"a,b.gguf"' -dev CUDA0""")
    assert [b.weights for b in sizer.size(plan).companions] == [86 * MIB]


@pytest.mark.parametrize(
    ("model", "flags", "reason"),
    [
        ("Llama-3.2", "--lora all.gguf,missing.gguf", "missing.gguf: no such file"),
        ("Llama-3.2", "--lora mood.gguf", "mood.gguf is not a LoRA adapter"),
        ("Llama-3.2", "--lora-scaled all.gguf", "is not FILE:SCALE"),
        ("Llama-3.2", "--lora-scaled all.gguf:much", "is not FILE:SCALE"),
        ("Llama-3.1", "--lora all.gguf", "has incorrect shape"),
        ("gpt-oss-20b", "--lora qv.gguf", "rejects qv.gguf: model arch and LoRA arch mismatch"),
        ("Llama-3.2", "--control-vector missing.gguf", "missing.gguf: no such file"),
        ("Llama-3.2", "--control-vector qv.gguf", "qv.gguf is not a control vector"),
        ("Llama-3.1", "--control-vector mood.gguf", "it is 2,048 wide"),
        ("Llama-3.2", "--control-vector deep.gguf", "steers layer 17"),
    ],
)
def test_a_missing_or_wrong_file_is_refused(sizer, tmp_path, model, flags, reason):
    write_control_vector(tmp_path / "deep.gguf", 2048, range(1, 20))
    figures = sizer.size(planned(model, CARDS, flags))
    assert figures.verdict is Verdict.REFUSED
    assert reason in figures.problem


def test_adapters_of_split_tensors_are_unsized(sizer):
    plan = planned("Llama-3.2", CARDS, "--lora all.gguf -sm tensor")
    sized = size_adapters(plan, sizer.dry_runner)
    assert sized.unsized == ("Adapters are left out in split mode tensor",)


def test_the_real_back_end_agrees(sizer, programs, cardless_cuda, tmp_path):
    model = open_file(write_skeleton("Llama-3.2", tmp_path))
    flags = f"--lora '{tmp_path}/all.gguf' --control-vector '{tmp_path}/mood.gguf' -ngl 9 -ub 2048"
    plan = planned(model, CARDS, flags)
    real, usage = load(plan, programs, cardless_cuda), sizer.size(plan).usage
    assert real.loaded
    assert {card: usage[card].used for card in real.held} == pytest.approx(real.held, abs=MIB / 8)
