import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.process.programs import read_dialect
from layerdeck.hardware.machine import Machine, host
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.speed import prompts
from layerdeck.tune.tuner import trials
from layerdeck.tune.tuner.choices import GOALS, Cores, Speeds
from layerdeck.tune.tuner.garbage import garbage_in
from layerdeck.tune.tuner.judging import judge
from layerdeck.tune.tuner.space import Freedom, Space
from layerdeck.tune.tuner.trials import RealBench, Trial
from layerdeck.workflows.advice import best_single_change
from layerdeck.workflows.tuning import Options, Tuning
from support.builds import scripted_build
from support.simulated import CORES, SOUND, SimulatedBench, poor_start, shortfall


def tuning(sizer, plan, bench, **options):
    return Tuning(plan, sizer, Options(**options), bench=bench, cores=CORES)


@pytest.fixture(scope="module", autouse=True)
def shared_candidates(sizer):
    """The poor start's dry runs take seconds, and give the same candidates each time."""
    found = Space(sizer, poor_start(), Freedom(CORES), lambda: None).candidates()

    def space(sizer, plan, *rest):
        is_known = plan == poor_start()
        return SimpleNamespace(candidates=lambda: found) if is_known else Space(sizer, plan, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("layerdeck.workflows.tuning.Space", space)
        yield found


@pytest.fixture(scope="module")
def grid(shared_candidates):
    return [candidate.plan for candidate in shared_candidates]


@pytest.mark.parametrize(
    ("cache", "goal"), [("wins", "generation"), ("loses", "generation"), ("either", "request")]
)
def test_it_finds_the_best_and_claims_nothing_from_there(sizer, grid, cache, goal):
    bench = SimulatedBench(1, cache)
    tuned = tuning(sizer, poor_start(), bench, goal=goal).run()
    missed, best = shortfall(bench, tuned.best, grid, goal)
    assert missed <= 0.05 and bench.loads * 4 <= len(grid) and tuned.judgement.is_real
    assert cache == "either" or bool(best.settings.moe_cache_mib) == (cache == "wins")
    again = tuning(sizer, best, bench, goal=goal).run()
    assert again.best == best and again.summary.startswith("No gain")


def test_every_candidate_fits_and_keeps_the_context_and_the_kv_type(sizer, grid):
    assert {(p.context, p.settings.cache_k, p.settings.cache_v) for p in grid} == {
        (8192, "f16", "f16")
    }
    assert all(sizer.dry_run(plan).has_room for plan in grid[::25])
    freedom = Freedom(CORES, (), may_change_cache_type=True, varies_run_settings=False)
    allowed = Space(sizer, poor_start(), freedom, lambda: None).candidates()
    assert {candidate.plan.settings.cache_k for candidate in allowed} == {"f16", "q8_0"}


def test_a_model_with_a_next_token_layer_is_offered_drafts(sizer):
    plan = change_settings(poor_start("GLM-4.5-Air", 24), micro_batch=512)
    candidates = Space(sizer, plan, Freedom(Cores(2, 2), ()), lambda: None).candidates()
    offered = {(c.plan.settings.speculation, c.plan.settings.draft_max) for c in candidates}
    assert offered == {((), None), *((("draft-mtp",), length) for length in (2, 3, 5))}


def test_a_build_without_the_cache_is_offered_none(sizer, programs):
    dialect = read_dialect(str(programs / "llama-server"))
    older = replace(BUILT_IN, dialect=replace(dialect, flags=dialect.flags - {"--moe-cache-mib"}))
    candidates = Space(
        sizer.for_build(older), poor_start(), Freedom(CORES, ()), lambda: None
    ).candidates()
    assert {candidate.choice.layout for candidate in candidates} == {"own", "fitted"}


@pytest.mark.parametrize("fault", ["crash", "garbage"])
def test_a_broken_candidate_is_recorded_and_never_wins(sizer, fault):
    class Broken(SimulatedBench):
        def measure(self, plan, asked, by_own_fit=False):
            trial = super().measure(plan, asked)
            if not plan.settings.moe_cache_mib:
                return trial
            if fault == "garbage":
                return Trial(Speeds(999, 999), ("GGGG" * 30,) * 2)
            return Trial(None, error="llama-server crashed (SIGABRT).")

    tuned = tuning(sizer, poor_start(), Broken(1, "wins")).run()
    assert any(tried.trial.error for tried in tuned.tried)
    assert tuned.judgement.is_real and not tuned.best.settings.moe_cache_mib


def test_a_winner_that_fails_when_it_is_checked_gives_way_to_the_next(sizer):
    doomed = []

    class Flaky(SimulatedBench):
        def measure(self, plan, asked, by_own_fit=False):
            if asked != prompts.FOR_SEARCH and not doomed:
                doomed.append(plan)
                return Trial(None, error="llama-server crashed (SIGABRT).")
            return super().measure(plan, asked)

    tuned = tuning(sizer, poor_start(), Flaky(1, "wins")).run()
    assert tuned.judgement.is_real and tuned.best not in doomed
    assert [tried.plan for tried in tuned.tried if tried.trial.error] == doomed


def test_a_cancelled_search_gives_its_best_and_is_resumed(sizer):
    first, seen = tuning(sizer, poor_start(), SimulatedBench(2, "wins")), []
    first.on_trial = lambda tried: seen.append(tried.plan) or (len(seen) == 3 and first.cancel())
    stopped = first.run()
    assert stopped.is_cancelled and stopped.best in seen[1:] and "unconfirmed" in stopped.summary
    second, later = tuning(sizer, poor_start(), SimulatedBench(2, "wins")), []
    second.on_trial = lambda tried: later.append(tried.plan)
    resumed = second.run()
    assert [tried.plan for tried in resumed.tried] == seen + later and not set(seen) & set(later)


def test_a_gain_within_the_noise_is_none():
    def judged(*ratios):
        return judge(GOALS["generation"], [(Speeds(10, 1), Speeds(10 * r, 1)) for r in ratios])

    assert judged(1.2, 1.18, 1.22).is_real
    assert not judged(1.3, 0.9, 1.2).is_real and not judged(1.02, 1.02, 1.02).is_real


@pytest.mark.parametrize(
    ("text", "is_garbage"),
    [
        (SOUND, False),
        (
            "A compressor squeezes the gas, and its heat leaves through the coils at the back.",
            False,
        ),
        ("the the " * 20, True),
        ("\ufffd" * 60, True),
        ("qui zebra 77 Hamburg ][ licence oddly ferry plinth 0x3f marmot", True),
    ],
)
def test_garbage(text, is_garbage):
    assert bool(garbage_in([text], [SOUND])) == is_garbage


def test_a_real_server_that_hangs_is_a_failed_trial(programs, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_LEAST_PATIENCE_SECONDS", 0)
    build = scripted_build(
        programs, tmp_path, 'case "$*" in *"-ub 8 "*) exec sleep 99;; esac; exec "$real" "$@"'
    )
    bench = RealBench(lambda plan, _: build.server(plan), GOALS["generation"], 0)
    plan = change_settings(new_plan(tiny, Machine(host())), context=512)
    assert bench.measure(plan, prompts.FOR_SEARCH).speeds
    assert (
        "stalled" in bench.measure(change_settings(plan, micro_batch=8), prompts.FOR_SEARCH).error
    )


def test_the_command_measures_a_real_plan_beside_the_servers_own_fit(tiny_path, tmp_path, capfd):
    words = ["tune", str(tiny_path), "--loopback", "1", "--minutes", "0.01", "--json"]
    assert (
        execute(
            [*words, "--save", str(tmp_path / "best.toml"), "--", "-c", "512", "-cmoe", "-t", "1"]
        )
        == 0
    )
    report = json.loads(capfd.readouterr().out)
    for name in ("baseline", "best", "own_fit"):
        assert (
            report[name]["tokens_per_second"] > 0 and report[name]["prompt_tokens_per_second"] > 0
        )
    assert len(report["trials"]) == 2 and "--n-cpu-moe" in report["baseline"]["args"]
    assert (tmp_path / "best.toml").is_file()


def test_fit_recommends_settings_for_a_model_that_is_not_here(capfd):
    machine = [
        "sample:gpt-oss-120b",
        "--device",
        "CUDA0=24GiB",
        "--device",
        "CPU=96GiB",
        "--json",
        "--",
    ]
    assert execute(["fit", *machine, "-c", "16384"]) == 0
    recommended = json.loads(capfd.readouterr().out)["recommended"]
    assert recommended["label"].startswith("Predicted") and "-ub" in recommended["args"]
    assert execute(["plan", *machine, *recommended["args"]]) == 0
    assert json.loads(capfd.readouterr().out)["verdict"] == "fits"


def test_slow_ram_is_named_as_the_change_that_helps_most(sizer):
    plan = poor_start("gpt-oss-120b", 6)
    slow = replace(
        plan, machine=plan.machine.with_device(replace(plan.machine.cpu, bandwidth=25.6))
    )
    advice = [
        best_single_change(sizer, sizer.dry_run(p), 2048, lambda: None).text for p in (slow, plan)
    ]
    assert ["Slow RAM" in text for text in advice] == [True, False]
