import pytest

from layerdeck.base.units import MIB
from layerdeck.fit.for_build import fit_for_build
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Verdict
from layerdeck.model.shards import open_file
from layerdeck.plan.placement import place
from layerdeck.speed.estimate import bytes_per_token
from support import cardless
from support.looped import BLOCKS, LOOP, PASSES, write_looped
from support.planning import planned


@pytest.fixture(scope="module")
def looped(tmp_path_factory):
    return open_file(write_looped(tmp_path_factory.mktemp("looped") / "looped.gguf"))


def test_a_looped_layer_is_read_on_each_pass(looped):
    read = bytes_per_token(looped)
    inside, outside = (looped.by_name[f"blk.{n}.ffn_down_exps.weight"] for n in (LOOP[0], 0))
    assert read[inside.index] == PASSES * read[outside.index]
    assert looped.layer_count == BLOCKS + (PASSES - 1) * len(LOOP)


@pytest.mark.parametrize("goal", ["placement", "request"])
def test_fit_keeps_the_looped_experts_on_the_card(sizer, looped, goal):
    start = planned(looped, "CUDA0=3G CPU=64G")
    figures = fit_for_build(sizer, start, goal).figures
    held = (looped.tensors[index] for index in place(figures.plan).held[CPU])
    on_cpu = {tensor.layer for tensor in held if tensor.is_expert}
    assert figures.verdict is Verdict.FITS
    assert on_cpu and on_cpu.isdisjoint(LOOP)


@pytest.mark.parametrize("cards", ["CUDA0=3G", "CUDA0=2G CUDA1=2G"])
def test_its_figures_are_those_of_the_cuda_back_end(sizer, looped, programs, cardless_cuda, cards):
    figures = fit_for_build(sizer, planned(looped, f"{cards} CPU=64G"), "placement").figures
    real = cardless.load(figures.plan, programs, cardless_cuda, roomy=False)
    assert real.loaded
    for name, size in real.held.items():
        assert figures.usage[name].used == pytest.approx(size, abs=2 * MIB)
