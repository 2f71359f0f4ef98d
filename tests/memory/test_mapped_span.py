"""Metal's mapping on older builds. These values follow llama.cpp's source; no Mac was run."""

from dataclasses import replace

import pytest

from layerdeck.base.units import GIB
from layerdeck.engine.builds.find import open_build
from layerdeck.memory.figures import Verdict
from layerdeck.memory.mapped_span import with_mapped_span
from support.planning import planned

MAC = "MTL0=10922M CPU=32G"


def as_on(server, sizer, flags, devices=MAC):
    figures = sizer.size(planned("Qwen3-30B", devices, flags))
    return figures, with_mapped_span(replace(figures, build=open_build(server)))


def test_an_older_build_maps_the_cpu_experts_on_metal_too(sizer, older_server):
    newer, older = as_on(older_server, sizer, "-ngl 99 --cpu-moe")
    assert newer.usage["MTL0"].weights < 2 * GIB
    assert older.usage["MTL0"].weights == pytest.approx(older.plan.model.nbytes, rel=0.03)
    assert older.verdict is Verdict.OVER
    assert "source" in older.caveats[-1]


def test_the_host_counts_pages_that_it_shares_with_the_span_once(sizer, older_server):
    newer, older = as_on(older_server, sizer, "--cpu-moe --no-repack")
    assert older.usage["MTL0"].used > newer.usage["MTL0"].used + 10 * GIB
    assert older.usage["CPU"].used == newer.usage["CPU"].used


@pytest.mark.parametrize(
    ("flags", "devices"),
    [("--cpu-moe --no-mmap", MAC), ("--cpu-moe", "CUDA0=12G"), ("-ngl 0", MAC)],
)
def test_there_is_no_span_without_mapped_weights_on_metal(sizer, older_server, flags, devices):
    newer, older = as_on(older_server, sizer, flags, devices)
    assert (older.buffers, older.caveats) == (newer.buffers, newer.caveats)


def test_the_pinned_build_maps_only_what_the_device_holds(sizer, programs):
    ours, theirs = as_on(programs, sizer, "--cpu-moe")
    assert theirs.buffers == ours.buffers
