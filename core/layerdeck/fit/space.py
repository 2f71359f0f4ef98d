"""The candidates: every combination of the levers' values that the build takes and that has room.

They are found on estimates. `Space.refusal` asks the door, before one is loaded or offered.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import MIB
from layerdeck.fit import levers
from layerdeck.fit.balance import slide
from layerdeck.fit.levers import Layout, Lever, Positions, Scope
from layerdeck.fit.paging import fits_with_paging, host_excess, load_mode_pages
from layerdeck.fit.pinning import may_pin
from layerdeck.fit.placement import paging_placement, quick_placement
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate, Figures, Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.speed.experts import pools

_CACHE_MARGIN = 0.99  # A cache has a few bytes of tables beside its budget.
_WHOLE_CACHE_MARGIN = 1.05  # With this much more than the experts take, it holds them all.
_WITH_CACHE = (Layout.CACHED, Layout.MIXED)


class Candidate(NamedTuple):
    positions: Positions
    plan: Plan
    sized: Estimate  # with today's free memory, and without the levers that take none


class Space:
    def __init__(
        self,
        sizer: Sizer,
        plan: Plan,
        scope: Scope,
        check: Check = never_cancelled,
        reads_free_memory: bool = True,
    ) -> None:
        """Fit has read the free memory already, and may have corrected it for the build."""
        self._sizer, self._scope, self._check = sizer, scope, check
        sized = self._estimate(sizer.on_machine_now(plan) if reads_free_memory else plan)
        self.own = Candidate(levers.positions_in(plan, scope.cores), plan, sized)
        self._known_losses = set(plan_arguments(plan, sizer.build.dialect).losses)
        # Where the user's plan reads weights from disk, the candidates may do so too.
        self._may_page = host_excess(sized) > 0 and load_mode_pages(plan)
        self._layouts = cache(self._find_layouts)

    def _estimate(self, plan: Plan) -> Estimate:
        return self._sizer.estimate(plan)

    def _has_room(self, sized: Estimate) -> bool:
        if self.own.plan.maps_weights and not may_pin(sized):
            return False
        return fits_with_paging(sized) if self._may_page else sized.has_room

    def _with_room(self, plan: Plan) -> Estimate | None:
        """None also if the build has no flag for something in the plan."""
        self._check()
        if not set(plan_arguments(plan, self._sizer.build.dialect).losses) <= self._known_losses:
            return None
        sized = self._estimate(plan)
        # The build may be newer than our engine, and load what that refuses.
        is_refused = sized.refused and not self.own.sized.refused
        return sized if self._has_room(sized) and not is_refused else None

    def with_largest_cache(self, plan: Plan) -> Estimate | None:
        """The plan's cache, shrunk to what the devices have room for."""
        shares = pools.budget_shares(plan)
        bare = self._with_room(change_settings(plan, moe_cache_mib=0, moe_cache_cpu_share=0.0))
        if not shares or not bare:
            return None
        room = min(bare.usage[name].spare / share for name, share in shares.items())
        size = min(room * _CACHE_MARGIN, plan.settings.moe_cache_mib * MIB)
        for _ in range(3):  # A cache enlarges the compute buffer, which only a dry run tells.
            plan = change_settings(plan, moe_cache_mib=max(int(size // MIB), 0))
            if not any(pool.expert_slots for pool in pools.pools_of(plan)):
                return None
            if sized := self._with_room(plan):
                is_used = any(buffer.owner is Owner.EXPERT_CACHE for buffer in sized.buffers)
                return sized if is_used else None
            usage = self._estimate(plan).usage
            size -= max(max(-usage[name].spare, 0) / share for name, share in shares.items()) + MIB
        return None

    def _fit(self, plan: Plan) -> Plan | None:
        place = paging_placement if self._may_page else quick_placement
        with suppress(EngineError, InputError):
            sized = place(self._sizer, plan, self._check)
            return sized.plan if sized and self._has_room(sized) else None
        return None

    def _stages_on_devices(self, plan: Plan) -> int:
        """It is -1 if they don't fit there even without their experts."""
        has_room = self._with_room(slide(plan, plan.model.layer_count)) is not None
        return plan.stage_count - plan.homes.count(CPU) if has_room else -1

    def _find_layouts(self, plan: Plan) -> dict[Layout, Plan]:
        """Those that the plan can take. A cache is still large enough for all its experts."""
        if not self._scope.may_change(plan, "moe_cache_mib"):
            around_the_cache = self._fit(plan)
            return {Layout.FITTED: around_the_cache} if around_the_cache else {}
        bare = change_settings(plan, moe_cache_mib=0)
        if self._scope.may_change(plan, "moe_cache_cpu_share"):
            bare = change_settings(bare, moe_cache_cpu_share=0.0)
        found = {}
        if fitted := self._fit(bare):
            found[Layout.FITTED] = fitted
        # Fit leaves out a device that seems no faster than the CPU, but a cache needs it.
        spread = max((fitted or bare, bare), key=self._stages_on_devices)
        if plan.model.is_moe and any(spread.shares):
            layers = plan.model.layer_count
            found[Layout.ON_CPU] = slide(spread, layers)
            found[Layout.CACHED] = _with_whole_cache(found[Layout.ON_CPU])
            if fitted and fitted.cpu_experts < layers - 1 and any(fitted.shares):
                halfway = (fitted.cpu_experts + layers + 1) // 2
                found[Layout.MIXED] = _with_whole_cache(slide(fitted, halfway))
        return found

    def _moves(self, lever: Lever, start: Candidate, only: Positions | None) -> Iterator[Candidate]:
        """`start` at each value of the lever, the user's own first."""
        own = dict(self.own.positions)[lever.name]
        # An earlier lever may have moved this one, as the threads move the prompt threads.
        present = lever.read(start.plan, self._scope.cores)
        values: Iterable[Any] = [present]
        if others := lever.values(start.plan, self._scope):
            values = (own, *others) if only is None else [dict(only).get(lever.name, own)]
        elif only and lever is levers.OFFLOAD_THRESHOLD:
            values = [dict(only).get(lever.name, own)]
        for value in dict.fromkeys(values):
            plan: Plan | None = start.plan
            if value != present and lever is levers.LAYOUT:
                plan = self._layouts(start.plan).get(value)
            elif value != present:
                plan = lever.apply(start.plan, value)
            if plan:
                yield Candidate(start.positions | {(lever.name, value)}, plan, start.sized)

    def _combine(
        self, found: list[Candidate], take_memory: bool, only: Positions | None
    ) -> list[Candidate]:
        for lever in levers.LEVERS:
            if lever.takes_memory == take_memory:
                found = [moved for start in found for moved in self._moves(lever, start, only)]
        return found

    def candidates(
        self, only: Positions | None = None, skipping: Layout | None = None
    ) -> list[Candidate]:
        """The user's own plan comes first, whether it has room or not.

        With `only`, those levers take those values and the others stay, which gives one at most.
        """
        distinct: dict[Plan, Candidate] = {}
        start = Candidate(frozenset(), self.own.sized.plan, self.own.sized)
        for positions, plan, _ in self._combine([start], True, only):
            layout = dict(positions)[levers.LAYOUT.name]
            if layout is skipping:
                continue
            if plan == start.plan and layout is Layout.OWN:
                sized: Estimate | None = self.own.sized
            elif layout in _WITH_CACHE:
                sized = self.with_largest_cache(plan)
            else:
                sized = self._with_room(plan)
            if sized:
                found = replace(sized.plan, machine=self.own.plan.machine)
                distinct.setdefault(found, Candidate(positions, found, sized))
        return self._combine(list(distinct.values()), False, only)

    @cached_property
    def _own_figures(self) -> Figures:
        return self._sizer.size(self.own.plan, self._check)

    def refusal(self, candidate: Candidate) -> str:
        """Why it must not be loaded or offered; or nothing.

        It has to fit, except that it may page or leave unsized what the user's own plan does.
        """
        if candidate.sized is self.own.sized:
            return ""  # It takes the same memory as the plan that the user runs.
        figures = self._sizer.size(candidate.plan, self._check)
        if figures.verdict is Verdict.FITS:
            return ""
        is_as_sure = set(figures.unsized) <= set(self._own_figures.unsized)
        is_as_good = is_as_sure and not figures.refused and self._has_room(figures)
        return "" if is_as_good else verdict_sentence(figures)

    def title(self, candidate: Candidate) -> str:
        return levers.describe(self.own.positions, candidate.positions)

    def reasons(self, candidate: Candidate) -> list[str]:
        """One sentence for each change."""
        return [
            lever.reason(levers.Change(old, new, self.own.plan, candidate.plan))
            for lever, old, new in levers.changed_levers(self.own.positions, candidate.positions)
        ]


def _with_whole_cache(plan: Plan) -> Plan:
    size = pools.cacheable_bytes(plan) * _WHOLE_CACHE_MARGIN
    return change_settings(plan, moe_cache_mib=int(size // MIB))
