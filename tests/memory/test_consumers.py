"""Everything that takes memory, against arithmetic done by hand."""

import pytest

from layerdeck.base.units import MIB
from layerdeck.cli.report import tensor_devices
from layerdeck.fit.context import longest_context
from layerdeck.fit.limits import context_curve, lowest_slider
from layerdeck.memory.instant import instant_estimate
from layerdeck.plan.edits import change_settings, set_cpu_experts
from support.planning import by_name, planned


@pytest.fixture
def size(sizer):
    return lambda model, flags="", devices="CUDA0=24G": sizer.dry_run(
        planned(model, devices, flags)
    )


def test_sliding_window_layers_hold_a_window_and_a_micro_batch(size):
    cell = 2 * 8 * 64 * 2
    assert size("gpt-oss-20b", "-np 1").layer_context[:2] == (768 * cell, 4096 * cell)
    assert size("gpt-oss-20b", "-np 1 --swa-full").layer_context[0] == 4096 * cell
    assert size("gpt-oss-20b", "-np 2").layer_context[0] == 2 * 768 * cell


def test_mla_stores_no_v(size):
    assert size("DeepSeek-V3").usage["CUDA0"].context == 61 * 4096 * 576 * 2


def test_recurrent_state_grows_with_slots_and_not_with_context(size):
    one, longer, three = (size("Qwen3.5", f) for f in ("-np 1", "-np 1 -c 8192", "-np 3"))
    assert 0 < one.layer_context[0] == longer.layer_context[0] == three.layer_context[0] / 3
    assert longer.layer_context[3] == 2 * one.layer_context[3]


def test_a_tied_embedding_is_held_twice(size):
    held = size("Llama-3.2").tensor_buffers["token_embd.weight"]
    assert sorted(held) == ["CPU_Mapped", "CUDA0"]


def test_nextn_layers_take_nothing(size):
    figures = size("GLM")
    assert figures.layer_context[-1] == 0
    assert {d for n, d in tensor_devices(figures).items() if n.startswith("blk.46.")} == {None}


def test_the_moe_cache_is_context_on_the_card(size):
    plain, cached = size("gpt-oss-20b", "-cmoe"), size("gpt-oss-20b", "-cmoe --moe-cache-mib 2048")
    added = cached.usage["CUDA0"].context - plain.usage["CUDA0"].context
    assert added == pytest.approx(2048 * MIB, rel=0.02)
    assert instant_estimate(cached.plan, cached).usage["CUDA0"] == cached.usage["CUDA0"]


def test_n_cpu_ffn_moves_the_first_dense_blocks(size):
    devices = tensor_devices(size("Llama-3.2", "--n-cpu-ffn 3"))
    assert [devices[f"blk.{n}.ffn_up.weight"] for n in (2, 3)] == ["CPU", "CUDA0"]


def test_kv_kept_on_the_host(size):
    before, after = size("Llama-3.2"), size("Llama-3.2", "-nkvo")
    for figures in (after, instant_estimate(after.plan, before)):
        assert figures.usage["CUDA0"].context == 0
        assert figures.usage["CPU"].context == 16 * 4096 * 2 * 512 * 2


def test_a_draft_model_has_its_own_placement(size, tiny, tiny_path):
    offloaded = by_name(size(tiny, f"-md '{tiny_path}'"))["CUDA0 (draft)"]
    assert min(offloaded.weights, offloaded.context, offloaded.compute) > 0
    on_cpu = size(tiny, f"-md '{tiny_path}' -devd none")
    assert {buffer.device for buffer in on_cpu.companions} == {"CPU"}


def test_a_missing_draft_is_refused(size):
    assert size("Llama-3.2", "-md missing.gguf").refused


@pytest.mark.parametrize(("short", "expected"), [(0, 7), (1, 8)])
def test_the_lowest_slider_value_to_the_byte(sizer, size, short, expected):
    needed = size("gpt-oss-20b", "-ncmoe 7").usage["CUDA0"].used + 1024 * MIB
    plan = planned("gpt-oss-20b", f"CUDA0={needed - short}B")
    mark = lowest_slider(sizer, lambda n: set_cpu_experts(plan, n), 24)
    assert (mark and mark.plan.cpu_experts) == expected


@pytest.mark.parametrize(("devices", "expected"), [("CUDA0=24G", 0), ("CUDA0=2G", None)])
def test_the_lowest_slider_value_at_the_ends(sizer, devices, expected):
    plan = planned("gpt-oss-20b", devices)
    mark = lowest_slider(sizer, lambda n: set_cpu_experts(plan, n), 24)
    assert (mark and mark.plan.cpu_experts) == expected


def test_the_longest_context_fits_and_one_step_more_does_not(sizer):
    plan = planned("Llama-3.2", "CUDA0=3G")
    curve = context_curve(sizer, plan)
    longest = curve.longest.plan.context
    assert sizer.dry_run(change_settings(plan, context=longest)).has_room
    assert not sizer.dry_run(change_settings(plan, context=longest + 256)).has_room


@pytest.mark.parametrize("top", [200, 256, 300, 512, 5000])
def test_the_context_search_agrees_with_trying_every_step(top):
    for limit in range(0, top + 100, 37):
        expected = max((c for c in (*range(256, top, 256), top) if c <= limit), default=0)
        assert longest_context(lambda c, limit=limit: limit**2 - c**2, top) == expected
