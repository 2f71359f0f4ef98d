"""Sizes a whole plan: the model by a dry run, and all that is loaded beside it."""

import threading
from dataclasses import replace
from functools import partial
from typing import Self

from layerdeck.base.errors import EngineError, InputError, LayerdeckError, RefusedError
from layerdeck.engine.build import BUILT_IN, Build
from layerdeck.engine.dry_run import DryRunner
from layerdeck.memory.checks import is_refused
from layerdeck.memory.companions.adapters import size_adapters
from layerdeck.memory.companions.draft import size_draft
from layerdeck.memory.companions.projector import size_projector
from layerdeck.memory.confirmed import figures_from
from layerdeck.memory.figures import Figures, in_device_order
from layerdeck.memory.growth import growth_of
from layerdeck.memory.instant import estimate
from layerdeck.memory.mapped_span import with_mapped_span
from layerdeck.memory.sized import Sized
from layerdeck.memory.split_modes import with_split_limits
from layerdeck.plan.plan import Plan

_KEPT = 48
# Settings that change memory in ways that we don't size, and how to say so.
_UNSIZED = {
    "backend_sampling": "Sampling on the device needs a larger compute buffer than shown",
    "metadata_overrides": "--override-kv is not applied to these figures",
    "extra_shards": "Extra --shard files are left out",
}


def _with(figures: Figures, sized: Sized) -> Figures:
    return replace(
        figures,
        buffers=in_device_order((*figures.buffers, *sized.buffers), figures.plan),
        unsized=tuple(dict.fromkeys((*figures.unsized, *sized.unsized))),
        caveats=tuple(dict.fromkeys((*figures.caveats, *sized.caveats))),
    )


class Sizer:
    """Sizes plans for one build, in a warm worker, and remembers the latest. Thread-safe.

    With `as_fitter`, compute buffers are those that llama-fit-params reports. It reserves logits
    for a whole micro-batch, where llama-server reserves one row for each slot.
    """

    def __init__(
        self, as_fitter: bool = False, build: Build = BUILT_IN, dry_runner: DryRunner | None = None
    ) -> None:
        self.build = build
        self.dry_runner = dry_runner or DryRunner()
        self.runs = 0
        self._as_fitter = as_fitter
        self._known: dict[tuple[Plan, bool], Figures] = {}  # by the plan and `as_fitter`
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.dry_runner.close()

    def for_build(self, build: Build) -> "Sizer":
        """Another build's sizer, on the same warm worker. It shares no figures with this one."""
        return Sizer(self._as_fitter, build, self.dry_runner)

    def remembered(self, plan: Plan) -> Figures | None:
        return self._known.get((plan, self._as_fitter))

    def _size(self, plan: Plan, as_fitter: bool) -> Figures:
        self.runs += 1
        runner = self.dry_runner
        report = self.build.dry_run(runner, plan, as_fitter)
        figures = replace(figures_from(plan, report), growth=growth_of(plan, report, self.build))
        unsized = tuple(text for name, text in _UNSIZED.items() if getattr(plan.settings, name))
        figures = with_mapped_span(replace(figures, build=self.build))
        figures = _with(figures, Sized(unsized=unsized))
        all_logits = as_fitter or self.build.reserves_all_logits
        has_device_flag = self.build.dialect.has("--mmproj-device")
        companions = {
            "draft": partial(size_draft, plan, runner, all_logits),
            "projector": partial(size_projector, plan, runner, has_device_flag),
            "adapter": partial(size_adapters, plan, runner, all_logits),
        }
        for name, size in companions.items():
            try:
                figures = _with(figures, size())
            except (RefusedError, InputError) as error:
                problem = f"{figures.problem} The {name} can't be loaded: {error}".strip()
                figures = replace(figures, problem=problem, refused=True)
            except EngineError as error:
                reason = f"The {name} could not be sized: {str(error).rstrip('.')}"
                figures = _with(figures, Sized(unsized=(reason,)))
        figures = with_split_limits(figures, report)
        return replace(figures, refused=figures.refused or is_refused(figures))

    def confirm(self, plan: Plan) -> Figures:
        """Raises InputError for settings that the engine refuses, EngineError if it fails."""
        if known := self.remembered(plan):
            return known
        as_fitter = self._as_fitter
        figures = self._size(plan, as_fitter)
        with self._lock:
            self._known[plan, as_fitter] = figures
            if len(self._known) > _KEPT:
                del self._known[next(iter(self._known))]
        return figures

    def best_effort(self, plan: Plan, known: Figures | None = None) -> Figures:
        """Confirmed figures or, where the engine can't give them, instant ones that say why."""
        try:
            return self.confirm(plan)
        except (EngineError, InputError) as error:
            return self.unconfirmed(plan, error, known)

    def unconfirmed(
        self, plan: Plan, error: LayerdeckError, known: Figures | None = None
    ) -> Figures:
        figures = replace(estimate(plan, known), problem=str(error), build=self.build)
        refused = isinstance(error, RefusedError | InputError) or is_refused(figures)
        return replace(figures, refused=refused)
