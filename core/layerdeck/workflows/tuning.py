"""A whole run of the tuner, from the user's plan to before and after. It is slow to import."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from layerdeck.base.errors import CancelledError, EngineError, InputError
from layerdeck.engine.runners.base import Runner
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.memory.figures import Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.plan.plan import Plan
from layerdeck.speed import prompts
from layerdeck.speed.estimate import breakdown
from layerdeck.tune.bench.records import record_reply
from layerdeck.tune.tuner.choices import GOALS, Choice, Cores, Speeds, cores_here, own_choice
from layerdeck.tune.tuner.forecasts import DEPTH, forecasts
from layerdeck.tune.tuner.journal import Journal
from layerdeck.tune.tuner.judging import Judgement
from layerdeck.tune.tuner.reasons import describe_choice, reasons
from layerdeck.tune.tuner.search import LOADS_FOR_CHECKING, Outcome, Search
from layerdeck.tune.tuner.space import MICRO_BATCHES, Candidate, Freedom, Space
from layerdeck.tune.tuner.trials import Bench, RealBench, Trial
from layerdeck.workflows.prediction import kept_trace
from layerdeck.workflows.running import readiness

_EXPECTED_LOADS = 20


class Options(NamedTuple):
    minutes: float = 10
    goal: str = "generation"
    may_change_cache_type: bool = False
    afresh: bool = False  # Forget the trials of a search that was cut short.


class Tried(NamedTuple):
    title: str
    plan: Plan
    trial: Trial


@dataclass(frozen=True)
class Tuned:
    baseline: Plan
    best: Plan  # the baseline itself, if nothing was shown to be faster
    before: Speeds | None
    after: Speeds | None
    judgement: Judgement | None
    own_fit: Trial | None  # llama.cpp's --fit, where there is a device for it to fill
    tried: list[Tried]
    why: list[str]
    candidates: int
    loads: int
    is_cancelled: bool

    @property
    def summary(self) -> str:
        judgement, is_new = self.judgement, self.best != self.baseline
        if self.is_cancelled:
            found = "The best so far was measured once, so its gain is unconfirmed."
            return f"Stopped. {found if is_new else 'Nothing faster so far.'} Tune again to resume."
        if self.after is None:
            return "No plan ran."
        if is_new and judgement:
            return f"{judgement.gain:.0%} faster, where noise could explain {judgement.noise:.0%}."
        if is_new:
            return "Your plan didn't run reliably, so this one could not be checked against it."
        if judgement:
            gain, noise = judgement
            return f"No gain: the best was {gain:+.0%}, and noise could explain {noise:.0%}."
        return "No gain: nothing that was tried is faster than your plan."


class Tuning:
    """`run` blocks. After `cancel`, from any thread, it returns the best so far."""

    def __init__(
        self,
        plan: Plan,
        sizer: Sizer,
        options: Options,
        agreed: Collection[Group] = (),
        bench: Bench | None = None,
        cores: Cores | None = None,
    ) -> None:
        """`bench` and `cores` are for another computer than this one, such as a simulated one."""
        if options.goal not in GOALS:
            raise InputError(f"The goal is one of {', '.join(GOALS)}, not {options.goal!r}.")
        self._plan, self._sizer, self._options, self._agreed = plan, sizer, options, agreed
        self._build, self._goal, self._cores = (
            sizer.build,
            GOALS[options.goal],
            cores or cores_here(),
        )
        self._bench = bench or RealBench(
            self._runner, self._goal, options.minutes * 60 / _EXPECTED_LOADS
        )
        self._journal = Journal(plan, self._build, options.goal)
        self._is_cancelled = False
        self._trials: dict[Choice, Trial] = {}
        self.on_status: Callable[[str], object] = lambda _: None
        self.on_trial: Callable[[Tried], object] = lambda _: None

    def _runner(self, plan: Plan, by_own_fit: bool) -> Runner:
        if by_own_fit:
            return self._build.self_fitting_server(plan, self._agreed)
        start = self._build.server if self._build.can_serve else self._build.runner
        return start(plan, agreed=self._agreed)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._bench.cancel()

    def _check(self) -> None:
        if self._is_cancelled:
            raise CancelledError("Stopped.")

    def check_it_can_run(self) -> None:
        if obstacle := readiness(self._plan, self._build).obstacle:
            raise EngineError(f"{obstacle} Fit recommends settings without a run.")

    def _refusal(self, candidate: Candidate) -> str:
        self.on_status(f"Measuring: {self._title(candidate.choice)}")
        if candidate.sized.plan == self._plan:
            return ""  # It takes the same memory as the plan that the user runs.
        figures = self._sizer.size(candidate.plan, self._check)
        return "" if figures.verdict is Verdict.FITS else verdict_sentence(figures)

    def _title(self, choice: Choice) -> str:
        return describe_choice(choice, own_choice(self._plan, self._cores))

    def _note(self, choice: Choice, plan: Plan, trial: Trial) -> None:
        self._journal.write(self._bench.workload, self._trials)
        self.on_trial(Tried(self._title(choice), plan, trial))

    def _measure_baseline(self) -> int:
        """Returns the loads that it took."""
        own = own_choice(self._plan, self._cores)
        if not self._options.afresh:
            workload, self._trials = self._journal.read()
            self._bench.workload = workload or self._bench.workload
        if own in self._trials:
            self.on_status(f"Resuming after {len(self._trials)} trials")
            return 0
        self.on_status("Measuring your plan")
        self._trials = {own: self._bench.measure(self._plan, prompts.FOR_SEARCH)}
        self._note(own, self._plan, self._trials[own])
        return 1

    def _prepare(self) -> Search:
        self.on_status("Finding what fits")
        # A micro-batch that is longer than the measured prompt would be judged unfilled.
        longest = self._bench.workload.prompt_tokens if self._bench.workload else MICRO_BATCHES[0]
        sizes = tuple(size for size in MICRO_BATCHES if size <= max(longest, MICRO_BATCHES[0]))
        freedom = Freedom(self._cores, sizes, self._options.may_change_cache_type)
        candidates = Space(self._sizer, self._plan, freedom, self._check).candidates()
        predicted = forecasts(candidates, self._cores, kept_trace(self._plan.model), self._check)

        def note(candidate: Candidate, trial: Trial) -> None:
            self._note(candidate.choice, candidate.plan, trial)

        return Search(
            candidates, predicted, self._goal, self._bench, self._trials, self._refusal, note
        )

    def _has_time(self, deadline: float, loads_to_come: int) -> bool:
        """However short the time, one candidate is tried."""
        durations = sorted(trial.seconds for trial in self._trials.values())
        typical = durations[len(durations) // 2]
        return len(self._trials) < 2 or time.monotonic() + typical * (loads_to_come + 1) < deadline

    def _calibrate(self, search: Search, number: int, speeds: Speeds | None) -> None:
        """What was measured also corrects the estimate that the window shows."""
        _, plan, figures = search.candidates[number]
        parts = breakdown(
            plan, figures.layer_context, depth=DEPTH, use=search.forecasts[number].use
        )
        if speeds:
            with suppress(InputError):
                record_reply(plan, parts.time, speeds.generation, self._build.path)

    def run(self) -> Tuned:
        """Raises CancelledError only if it is cancelled before the search has begun."""
        deadline = time.monotonic() + self._options.minutes * 60
        loads = self._measure_baseline()
        search, own_fit = self._prepare(), None
        build = self._build
        has_own_fit = bool(self._plan.devices) and build.can_serve and build.dialect.has("--fit")
        try:
            outcome = search.run(
                lambda: self._has_time(deadline, LOADS_FOR_CHECKING + has_own_fit),
                lambda done: self.on_status(
                    f"Checking the winner, {done + 1} of {LOADS_FOR_CHECKING}"
                ),
            )
            if has_own_fit:
                self.on_status("Measuring llama.cpp's own --fit")
                same_prompts = prompts.FOR_CHECKING[0] if outcome.judgement else prompts.FOR_SEARCH
                own_fit = self._bench.measure(self._plan, same_prompts, by_own_fit=True)
            self._journal.write(None, {})
        except CancelledError:
            outcome = search.best_so_far()
        self._calibrate(search, outcome.best, outcome.after)
        return self._result(search, outcome, own_fit, loads + search.loads + bool(own_fit))

    def _result(self, search: Search, outcome: Outcome, own_fit: Trial | None, loads: int) -> Tuned:
        plans = {candidate.choice: candidate.plan for candidate in search.candidates}
        own, best = search.candidates[0], search.candidates[outcome.best]
        return Tuned(
            self._plan,
            best.plan,
            outcome.before,
            outcome.after,
            outcome.judgement,
            own_fit,
            [Tried(self._title(c), plans[c], t) for c, t in self._trials.items() if c in plans],
            reasons(own, best, search.forecasts[outcome.best].use),
            len(search.candidates),
            loads,
            self._is_cancelled,
        )
