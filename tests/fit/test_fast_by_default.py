import json
from dataclasses import replace

import pytest

from layerdeck.base.units import GIB
from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.process.programs import read_dialect
from layerdeck.fit.against import speeds_left_to_itself
from layerdeck.fit.for_build import exact_plan_in_doubt, fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.fit.refitting import needs_refit
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.figures import Verdict
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import change_settings, set_cpu_experts
from layerdeck.plan.file import plan_from_text, plan_to_text
from layerdeck.plan.ownership import FIT_SETTINGS, is_placed_by_fit, with_given
from layerdeck.speed.prediction import predict
from layerdeck.speed.prompt import prompt_device
from layerdeck.speed.rates import REQUEST
from support import cardless, real_card, simulated_fit
from support.planning import planned
from support.skeletons import write_skeleton

MACHINE = ["--device", "CUDA0=12GiB", "--device", "CPU=64GiB"]


def fitted(sizer, plan, goal=DEFAULT_GOAL):
    found = fit_for_build(sizer, plan, goal)
    assert found.figures.verdict is Verdict.FITS
    return found


def with_card(plan, **changes):
    card = replace(plan.machine["CUDA0"], **changes)
    return replace(plan, machine=plan.machine.with_device(card))


def with_ram(plan, gib):
    cpu = replace(plan.machine.cpu, capacity=int(gib * GIB))
    return replace(plan, machine=plan.machine.with_device(cpu))


def test_on_the_real_card_it_chooses_a_plan_that_measured_near_the_best(sizer):
    found = fitted(sizer, real_card.start())
    row = real_card.measured_like(found.figures.plan)
    best = min(REQUEST.seconds(other.speeds) for other in real_card.ROWS)
    assert REQUEST.seconds(row.speeds) <= 1.1 * best
    assert found.changes[0].startswith("Fit chose an expert cache of 6.")
    alone = speeds_left_to_itself(sizer, found.figures.plan)
    assert REQUEST.seconds(alone) > 2 * REQUEST.seconds(predict(found.figures).speeds)


def test_the_estimate_is_near_what_the_real_card_measured(sizer):
    ratios = [found for _, found in real_card.ratios(sizer)]
    for speeds in ([r.generation for r in ratios], [r.prompt for r in ratios]):
        assert sum(1 / 1.3 <= ratio <= 1.3 for ratio in speeds) >= 0.8 * len(speeds)


@pytest.mark.parametrize("seed", range(0, 30, 5))
def test_on_a_simulated_computer_it_is_never_slower_than_llama_cpp_alone(sizer, seed):
    outcome = simulated_fit.outcome(seed, sizer)
    assert max(outcome.plain, outcome.informed) <= 1.05 * outcome.own_fit


def test_only_the_levers_change_and_the_placement_goal_changes_none(sizer):
    start = change_settings(real_card.start(), temperature=0.2)
    after = fitted(sizer, start).figures.plan.settings
    assert replace(after, **{n: getattr(start.settings, n) for n in FIT_SETTINGS}) == start.settings
    assert fitted(sizer, start, "placement").figures.plan.settings == start.settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("micro_batch", 256),
        ("micro_batch", 512),
        ("load_mode", "mmap"),
        ("moe_cache_mib", 0),
        ("moe_cache_mib", 3000),
        ("moe_cache_cpu_share", 0.3),
    ],
)
def test_what_the_user_set_stays_even_at_its_default_and_through_a_file(sizer, name, value):
    start = with_given(change_settings(real_card.start(), **{name: value}), [name])
    text = plan_to_text(fitted(sizer, start).figures.plan)
    reopened = plan_from_text(text, "plan", lambda _: start.model)[0]
    again = fitted(sizer, change_settings(reopened, context=16384)).figures.plan
    assert getattr(again.settings, name) == value


def test_what_fit_set_is_chosen_afresh(sizer):
    first = fitted(sizer, real_card.start()).figures.plan
    reopened = plan_from_text(plan_to_text(first), "plan", lambda _: first.model)[0]
    assert is_placed_by_fit(reopened) and not is_placed_by_fit(set_cpu_experts(reopened, 3))
    assert not needs_refit(reopened, change_settings(reopened, temperature=0.1))
    roomy = with_card(reopened, capacity=48 * GIB)
    assert needs_refit(reopened, roomy)
    plan = fitted(sizer, roomy).figures.plan
    assert (plan.cpu_experts, plan.settings.moe_cache_mib, plan.maps_weights) == (0, 0, True)


def test_a_cache_is_left_out_on_a_slow_link_and_is_in_doubt_on_an_unknown_one(sizer):
    slow = fitted(sizer, with_card(real_card.start(), link=3, mapped_link=2))
    assert not slow.figures.plan.settings.moe_cache_mib
    unknown = fitted(sizer, planned("Qwen3-30B", "CUDA0=12G CPU=64G", "-c 32768"))
    assert not unknown.figures.plan.settings.moe_cache_mib and unknown.doubt
    cached = exact_plan_in_doubt(sizer, unknown)
    assert cached.settings.moe_cache_mib and sizer.size(cached).verdict is Verdict.FITS


def test_it_uses_only_what_the_build_has(sizer, programs):
    dialect = read_dialect(str(programs / "llama-server"))
    older = replace(BUILT_IN, dialect=replace(dialect, flags=dialect.flags - {"--moe-cache-mib"}))
    found = fitted(sizer.for_build(older), real_card.start())
    settings = found.figures.plan.settings
    assert (settings.moe_cache_mib, settings.micro_batch, found.doubt) == (0, 2048, "")


def test_weights_are_pinned_only_where_ram_has_room(sizer, monkeypatch):
    def pins(gib):
        return not fitted(sizer, with_ram(real_card.start(), gib)).figures.plan.maps_weights

    without_cache = with_given(real_card.start(), ["moe_cache_mib"])
    needed = fitted(sizer, without_cache).figures.usage[CPU].used / GIB
    just_enough = needed * 8 / 7 + 0.3  # An eighth of a small RAM is the system's.
    assert pins(20) and not pins(just_enough)
    monkeypatch.setattr("layerdeck.speed.bandwidth.sys", type("Windows", (), {"platform": "win32"}))
    assert pins(48) and not pins(18)


@pytest.mark.parametrize("best", ["CUDA0", "CUDA1"])
def test_the_card_with_the_best_link_reads_the_prompts(sizer, best):
    cards = (Device(n, 12 * GIB, link=24 if n == best else 3) for n in ("CUDA0", "CUDA1"))
    start = planned("gpt-oss-120b", "CUDA0=12G CUDA1=12G")
    machine = Machine(Device(CPU, 96 * GIB), tuple(cards))
    assert prompt_device(fitted(sizer, replace(start, machine=machine)).figures.plan).name == best


def test_no_rule_is_spent_on_a_gain_under_one_percent(sizer):
    start = with_given(planned("Qwen3-235B", "CUDA0=24G CPU=192G"), ["moe_cache_mib"])
    assert fitted(sizer, start, "placement").figures.plan.fitted_pins
    assert not fitted(sizer, start).figures.plan.fitted_pins


def test_the_command_chooses_the_levers_and_its_flags_give_the_same_plan(capfd):
    def report(command, *flags):
        assert execute([command, "sample:gpt-oss-120b", *MACHINE, "--json", "--", *flags]) == 0
        return json.loads(capfd.readouterr().out)

    found = report("fit", "-c", "16384")
    assert "-ub" in found["args"] and "llama.cpp left to itself" in str(found["notes"])
    assert "--moe-cache-mib" in found["recommended"]["args"]
    again = report("plan", *found["args"])
    assert (again["verdict"], again["buffers"]) == ("fits", found["buffers"])
    kept = report("fit", "-c", "16384", "-ub", "512")
    assert kept["prompt_speed"] < found["prompt_speed"] / 2


@pytest.mark.parametrize("link", [3, 45])
def test_its_plan_loads_on_the_real_cuda_back_end(sizer, programs, cardless_cuda, tmp_path, link):
    start = planned("gpt-oss-20b", "CUDA0=4.5G CPU=64G", "-c 8192")
    start = with_card(
        replace(start, model=open_file(write_skeleton("gpt-oss-20b", tmp_path, experts=8))),
        link=link,
    )
    plan = fitted(sizer, with_card(start, mapped_link=2)).figures.plan
    assert bool(plan.settings.moe_cache_mib) == (link == 45)
    # Pinning would take as much RAM as the weights, and changes nothing on the card.
    mapped = change_settings(plan, load_mode="mmap")
    assert cardless.load(mapped, programs, cardless_cuda, roomy=False).loaded


def test_a_long_context_keeps_its_cache_on_the_card_although_it_crowds_out_experts(sizer):
    plan = fitted(sizer, planned("Qwen3-30B", "CUDA0=24G CPU=64G", "-c 131072")).figures.plan
    assert CPU not in plan.homes
