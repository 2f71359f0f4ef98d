"""A whole run of the tuner, from the user's plan to before and after. It is slow to import."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import CancelledError, EngineError, InputError
from layerdeck.fit.levers import MICRO_BATCHES, Cores, Positions, Scope, cores_here, positions_in
from layerdeck.fit.space import Candidate, Space
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.speed import prompts
from layerdeck.speed.prediction import learn
from layerdeck.speed.rates import GOALS, Speeds
from layerdeck.speed.timing import Timing
from layerdeck.tune.tuner.forecasts import DEPTH, forecasts
from layerdeck.tune.tuner.journal import Journal
from layerdeck.tune.tuner.judging import Judgement
from layerdeck.tune.tuner.search import LOADS_FOR_CHECKING, TrialSearch
from layerdeck.tune.tuner.trials import Bench
from layerdeck.workflows.running import readiness, unapplied

_CACHE_TYPES = ("f16", "q8_0")
_EXPECTED_LOADS = 20


class TuningOptions(NamedTuple):
    minutes: float = 10
    goal: str = "generation"
    may_change_cache_type: bool = False
    afresh: bool = False  # Forget the trials of a search that was cut short.


class Tried(NamedTuple):
    title: str
    plan: Plan
    trial: Timing


def _hardware(plan: Plan) -> list[tuple[str, str]]:
    return [(device.name, device.description) for device in plan.machine.all]


@dataclass(frozen=True)
class Tuned:
    baseline: Plan
    best: Plan  # the baseline itself, if nothing was shown to be faster
    before: Speeds | None
    after: Speeds | None
    judgement: Judgement | None
    own_fit: Timing | None  # llama.cpp's --fit, where there is a device for it to fill
    tried: list[Tried]
    why: list[str]
    candidates: int
    loads: int
    is_cancelled: bool
    changes: Positions  # the levers in which the best differs from the baseline
    scope: Scope

    def apply_to(self, plan: Plan, sizer: Sizer, check: Check = never_cancelled) -> Plan:
        """The plan as it is now, with the tuner's changes and no other. This takes dry runs.

        A layout is made anew, around whatever the user has changed meanwhile.
        """
        if plan.model.fingerprint != self.baseline.model.fingerprint:
            raise InputError("These settings were measured on another model. Tune again.")
        if (_hardware(plan), sizer.build) != (_hardware(self.baseline), self.scope.build):
            raise InputError("These settings were measured on other devices or another build.")
        if plan == self.baseline:
            return self.best
        space = Space(sizer, plan, self.scope, check)
        found = space.candidates(only=self.changes)
        if not found or space.refusal(found[0]):
            raise InputError("The tuned settings don't fit the plan as it is now. Tune again.")
        return found[0].plan

    @property
    def summary(self) -> str:
        left_out = unapplied(self.baseline, self.scope.build)
        return f"{left_out}. {self._finding()}" if left_out else self._finding()

    def _finding(self) -> str:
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
    """`run` blocks. After `stopwatch.cancel`, from any thread, it returns the best so far."""

    def __init__(
        self,
        plan: Plan,
        sizer: Sizer,
        options: TuningOptions,
        agreed: Collection[Group] = (),
        bench: Bench | None = None,
        cores: Cores | None = None,
    ) -> None:
        """`bench` and `cores` are for another computer than this one, such as a simulated one."""
        if options.goal not in GOALS:
            raise InputError(f"The goal is one of {', '.join(GOALS)}, not {options.goal!r}.")
        self._plan, self._sizer, self._options = plan, sizer, options
        self._build, self._goal = sizer.build, GOALS[options.goal]
        self._cores = cores or cores_here()
        seconds_a_trial = options.minutes * 60 / _EXPECTED_LOADS
        self._bench = bench or Bench(self._build, self._goal, seconds_a_trial, agreed)
        self._journal = Journal(plan, self._build, options.goal)
        self._trials: dict[Positions, Timing] = {}
        self.stopwatch = self._bench.stopwatch
        self.on_status: Callable[[str], object] = lambda _: None
        self.on_trial: Callable[[Tried], object] = lambda _: None

    def check_it_can_run(self) -> None:
        if obstacle := readiness(self._plan, self._build).obstacle:
            raise EngineError(f"{obstacle} Fit recommends settings without a run.")

    def _note(self, tried: Tried) -> None:
        self._journal.write(self._bench.workload, self._trials)
        self.on_trial(tried)

    def _measure_baseline(self) -> int:
        """Returns the loads that it took."""
        own = positions_in(self._plan, self._cores)
        if not self._options.afresh:
            workload, self._trials = self._journal.read(own)
            self._bench.workload = workload or self._bench.workload
        if own in self._trials:
            self.on_status(f"Resuming after {len(self._trials)} trials")
            return 0
        self.on_status("Measuring your plan")
        self._trials = {own: self._bench.measure(self._plan, prompts.FOR_SEARCH)}
        self._note(Tried("your plan", self._plan, self._trials[own]))
        return 1

    def _scope(self) -> Scope:
        # A micro-batch that is longer than the measured prompt would be judged unfilled.
        longest = self._bench.workload.prompt_tokens if self._bench.workload else 0
        sizes = tuple(size for size in MICRO_BATCHES if size <= max(longest, MICRO_BATCHES[0]))
        cache_types = _CACHE_TYPES if self._options.may_change_cache_type else ()
        return Scope(self._build, self._cores, sizes, cache_types)

    def _search_in(self, space: Space) -> TrialSearch:
        def refusal(candidate: Candidate) -> str:
            self.on_status(f"Measuring: {space.title(candidate)}")
            return space.refusal(candidate)

        def note(candidate: Candidate, trial: Timing) -> None:
            self._note(Tried(space.title(candidate), candidate.plan, trial))

        candidates = space.candidates()
        predicted = forecasts(candidates, self._cores, self.stopwatch.check)
        return TrialSearch(
            candidates, predicted, self._goal, self._bench, self._trials, refusal, note
        )

    def _has_time(self, deadline: float, loads_to_come: int) -> bool:
        """However short the time, one candidate is tried."""
        durations = sorted(trial.seconds for trial in self._trials.values())
        typical = durations[len(durations) // 2]
        return len(self._trials) < 2 or time.monotonic() + typical * (loads_to_come + 1) < deadline

    def run(self) -> Tuned:
        """Raises CancelledError only if it is cancelled before the search has begun."""
        deadline = time.monotonic() + self._options.minutes * 60
        loads = self._measure_baseline()
        self.on_status("Finding what fits")
        scope, build = self._scope(), self._build
        space = Space(self._sizer, self._plan, scope, self.stopwatch.check)
        search, own_fit = self._search_in(space), None
        has_own_fit = bool(self._plan.devices) and build.can_serve and build.dialect.has("--fit")
        try:
            winner = search.run(
                lambda: self._has_time(deadline, LOADS_FOR_CHECKING + has_own_fit),
                lambda done: self.on_status(
                    f"Checking the winner, {done + 1} of {LOADS_FOR_CHECKING}"
                ),
            )
            if has_own_fit:
                self.on_status("Measuring llama.cpp's own --fit")
                same_prompts = prompts.FOR_CHECKING[0] if winner.judgement else prompts.FOR_SEARCH
                own_fit = self._bench.measure(self._plan, same_prompts, by_own_fit=True)
            self._journal.write(None, {})
        except CancelledError:
            winner = search.best_so_far()
        best = search.candidates[winner.number]
        if winner.after:
            use = search.forecasts[winner.number].use
            learn(self._sizer.estimate(best.plan), winner.after.generation, DEPTH, use)
        known = {candidate.positions: candidate for candidate in search.candidates}
        tried = [(known[at], trial) for at, trial in self._trials.items() if at in known]
        return Tuned(
            self._plan,
            best.plan,
            winner.before,
            winner.after,
            winner.judgement,
            own_fit,
            [Tried(space.title(candidate), candidate.plan, trial) for candidate, trial in tried],
            space.reasons(best),
            len(search.candidates),
            loads + search.loads + bool(own_fit),
            self.stopwatch.is_cancelled,
            best.positions - space.own.positions,
            scope,
        )
