import json
import statistics
from dataclasses import replace

import psutil
import pytest

from layerdeck.base.errors import InputError
from layerdeck.engine.build import Build
from layerdeck.fit.balance import slide
from layerdeck.hardware.machine import Machine, described, host, parse_device, with_loopback_devices
from layerdeck.memory.figures import Verdict
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.plan.file import plan_to_text
from layerdeck.plan.settings import Settings
from layerdeck.speed import records
from layerdeck.speed.estimate import TokenTime
from layerdeck.speed.records import Rate, Result
from layerdeck.speed.timing import Workload
from layerdeck.tune.bench.compare import side_by_side
from layerdeck.tune.bench.measure import (
    Benchmark,
    best,
    parse_values,
    shared_workload,
    sweep_points,
)

SMALL = Workload(16, 4, 3)
TIME = TokenTime(0.03, 0.02)


@pytest.fixture
def plan(tiny):
    return new_plan(tiny, Machine(host()), Settings(context=1024, threads=1))


@pytest.fixture
def runners(monkeypatch):
    """The real runners as they are made, each with a record of its timed replies."""
    made, make = [], Build.runner

    def watched(*given, **options):
        runner = make(*given, **options)
        runner.replies, time = [], runner.time
        runner.time = lambda *work: runner.replies.append(time(*work)) or runner.replies[-1]
        made.append(runner)
        return runner

    monkeypatch.setattr(Build, "runner", watched)
    return made


def result_of(plan, speed=10.0, **changes):
    made = Result(plan_to_text(plan), plan.model.fingerprint, records.setup_of(plan))
    measured = {"prompt": Rate(100, 1), "generation": Rate(speed, 0.5), "predicted": TIME}
    return replace(made, **measured | changes)


def test_a_crashed_point_is_recorded_and_the_sweep_goes_on(sizer, plan, runners):
    progress = []

    def kill_the_first(done):
        progress.append(done)
        if len(runners) == 1 and len(runners[0].replies) == 2 and done < 0.5:
            psutil.Process(runners[0].pids[0]).kill()

    points = sweep_points(sizer, plan, "micro-batch", [32, 64])
    crashed, measured = Benchmark(sizer, points, SMALL).run(kill_the_first)
    assert "llama-server" in crashed.error
    assert crashed.generation is None
    assert best([crashed, measured]) is measured
    assert measured.plan(plan.model) == change_settings(plan, micro_batch=64)
    assert runners[1].plan.context == 1024
    _warm_up, *timed = (reply.speed for reply in runners[1].replies)
    assert len(timed) == 3
    assert measured.generation == pytest.approx((statistics.mean(timed), statistics.stdev(timed)))
    assert progress == sorted(progress)
    assert progress[-1] == 1
    assert not any(runner.pids for runner in runners)


def test_cancel_ends_the_runner_and_records_no_failure(sizer, plan, runners):
    benchmark = Benchmark(sizer, sweep_points(sizer, plan, "threads", [1, 2]), SMALL)
    assert list(benchmark.run(lambda done: done > 0.2 and benchmark.stopwatch.cancel())) == []
    assert [runner.pids for runner in runners] == [[]]


def test_points_and_their_shared_workload(sizer, plan):
    split = new_plan(plan.model, with_loopback_devices(plan.machine, 2), plan.settings)
    positions = [point.plan.cpu_experts for point in sweep_points(sizer, split, "slider")]
    assert (positions[0], positions[-1]) == (0, plan.model.layer_count)
    roomy = sweep_points(sizer, change_settings(plan, context=8192), "micro-batch", [64, 4096])
    assert roomy[1].plan.settings.batch == 4096
    assert shared_workload(Workload(), roomy).prompt_tokens == 4096
    tight = shared_workload(
        Workload(), sweep_points(sizer, change_settings(plan, context=512, slots=2))
    )
    assert tight.prompt_tokens + tight.tokens < 256


def test_a_slider_sweep_starts_where_the_plan_first_fits(sizer, tiny):
    machine = described([parse_device(f"CUDA0={(1024 << 20) + tiny.nbytes * 3 // 4}B")])
    plan = slide(new_plan(tiny, machine, Settings(context=256)), tiny.layer_count)
    verdicts = [sizer.size(slide(plan, n)).verdict for n in range(tiny.layer_count + 1)]
    assert 0 < verdicts.index(Verdict.FITS) == sweep_points(sizer, plan, "slider")[0].value


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda sizer, plan: sweep_points(sizer, plan, "slider"), "CPU alone"),
        (lambda sizer, plan: sweep_points(sizer, plan, "", [1]), "need a sweep"),
        (lambda sizer, plan: sweep_points(sizer, plan, "micro-batch", [0]), "must be from 1"),
        (
            lambda sizer, plan: shared_workload(Workload(1024), sweep_points(sizer, plan)),
            "context of 1,024",
        ),
        (lambda sizer, plan: parse_values("1,two"), "whole numbers"),
    ],
)
def test_refusals(sizer, plan, attempt, words):
    with pytest.raises(InputError, match=words):
        attempt(sizer, plan)


def test_the_best_micro_batch_is_the_one_with_the_fastest_prompt(plan):
    pair = [result_of(plan, 20), result_of(plan, 10, prompt=Rate(300, 1))]
    assert best(pair) is pair[0]
    assert best([replace(r, sweep="micro-batch") for r in pair]).id == pair[1].id


def test_a_version_1_history_opens_and_damaged_entries_are_passed_over(plan):
    entry = {
        "id": "a",
        "model": plan.model.fingerprint,
        "setup": "CPU (This computer), 1 threads",
        "runner": "",
        "date": "2026-12-25T10:00:00+00:00",
        "prompt": {"mean": 100.0, "spread": 2.0},
        "generation": {"mean": 10.0, "spread": 0.5},
        "predicted": {"host": 0.03, "rest": 0.02},
        "plan": plan_to_text(plan),
    }
    damaged = [7, None, entry | {"generation": "fast"}, {"model": entry["model"], "id": []}]
    damaged.append(entry | {"generation": {"mean": float("nan"), "spread": 0}})
    records.store.path.parent.mkdir(parents=True, exist_ok=True)
    records.store.path.write_text(json.dumps({"version": 1, "results": [*damaged, entry]}))
    (kept,) = records.results_for(plan.model)
    assert (kept.generation, kept.plan(plan.model)) == (Rate(10, 0.5), plan)
    assert records.calibration_for(plan).speed(TIME).likely == pytest.approx(10)

    added = result_of(plan)
    records.keep(added)
    records.delete({"a"})
    assert records.results_for(plan.model) == [added]


def test_calibration_follows_devices_threads_and_runner_but_not_free_memory(plan):
    records.keep(result_of(plan))
    fuller = replace(plan, machine=Machine(replace(plan.machine.cpu, capacity=1 << 30)))
    assert records.calibration_for(fuller).host == pytest.approx(2)
    other = replace(plan, machine=with_loopback_devices(plan.machine, 1))
    assert not records.calibration_for(other).runs
    assert not records.calibration_for(change_settings(plan, threads=2)).runs
    assert not records.calibration_for(plan, "llama-server").runs


def test_replies_calibrate_but_are_bounded_and_not_listed(plan, monkeypatch):
    monkeypatch.setattr(records, "KEPT_REPLIES", 2)
    for speed in (99, 5, 5, 0):
        records.record_reply(plan, "", records.Timed(TIME, speed))
    assert records.calibration_for(plan).speed(TIME).likely == pytest.approx(5)
    assert records.results_for(plan.model) == []


def test_a_comparison_lists_only_what_differs(plan):
    other = change_settings(plan, cache_k="q8_0")
    rows = side_by_side([result_of(plan), result_of(other, 12)], plan.model)
    assert list(rows) == ["Generation", "Prompt", "--cache-type-k"]
    assert rows["Generation"] == ["10.0 ± 0.5", "12.0 ± 0.5 (+20%)"]
    assert rows["--cache-type-k"] == ["–", "q8_0"]
