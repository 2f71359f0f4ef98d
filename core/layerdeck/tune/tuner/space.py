"""The candidates: every combination of settings that the build supports and that fits."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from layerdeck.base.cancel import Check
from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import MIB
from layerdeck.fit.balance import slide
from layerdeck.fit.placement import quick_placement
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS
from layerdeck.speed.experts import pools
from layerdeck.tune.tuner import choices
from layerdeck.tune.tuner.choices import Choice, Cores

MICRO_BATCHES = (512, 1024, 2048, 4096)
_CPU_SHARES = (0.5, 0.8)
_DRAFT_LENGTHS = (0, 2, 3, 5)
_CACHE_TYPES = ("f16", "q8_0")
_CACHE_MARGIN = 0.99  # A cache has a few bytes of tables beside its budget.


class Candidate(NamedTuple):
    choice: Choice
    plan: Plan
    sized: Estimate  # of the same plan but for its threads, which take no memory


@dataclass(frozen=True)
class Freedom:
    """What the search may do."""

    cores: Cores
    micro_batches: tuple[int, ...] = MICRO_BATCHES
    may_change_cache_type: bool = False
    # These are the threads, the CPU's share and drafts, which only runs can judge.
    varies_run_settings: bool = True


class Space:
    def __init__(self, sizer: Sizer, plan: Plan, freedom: Freedom, check: Check) -> None:
        self._sizer, self._plan, self._freedom, self._check = sizer, plan, freedom, check
        self._build = sizer.build
        self._own = choices.own_choice(plan, freedom.cores)
        self._known_losses = set(plan_arguments(plan, self._build.dialect).losses)

    def _fitting(self, plan: Plan) -> Estimate | None:
        """None also if the build has no flag for something in the plan."""
        self._check()
        if not set(plan_arguments(plan, self._build.dialect).losses) <= self._known_losses:
            return None
        figures = self._sizer.estimate(plan)
        return figures if figures.has_room and not (figures.refused or figures.problem) else None

    def _with_cache(self, bare: Estimate, cpu_share: float) -> Estimate | None:
        """The largest cache that the devices have room for."""
        shares = pools.budget_shares(bare.plan)
        if not shares:
            return None
        room = min(bare.usage[name].spare / share for name, share in shares.items())
        size = min(room * _CACHE_MARGIN, pools.cacheable_bytes(bare.plan) * 1.05)
        for _ in range(3):  # A cache enlarges the compute buffer, which only a dry run tells.
            plan = change_settings(
                bare.plan, moe_cache_mib=max(int(size // MIB), 0), moe_cache_cpu_share=cpu_share
            )
            if not any(pool.slots for pool in pools.pools_of(plan)):
                return None
            if figures := self._fitting(plan):
                is_used = any(buffer.owner is Owner.EXPERT_CACHE for buffer in figures.buffers)
                return figures if is_used else None
            usage = self._sizer.estimate(plan).usage
            size -= max(max(-usage[name].spare, 0) / share for name, share in shares.items()) + MIB
        return None

    def _fit(self, plan: Plan) -> Plan | None:
        with suppress(EngineError, InputError):
            figures = quick_placement(self._sizer, plan, self._check)
            return figures.plan if figures else None
        return None

    def _stages_on_devices(self, plan: Plan) -> int:
        """It is -1 if they don't fit there even without their experts."""
        fits = self._fitting(slide(plan, plan.model.layer_count)) is not None
        return plan.stage_count - plan.homes.count(CPU) if fits else -1

    def _placements(self, plan: Plan) -> dict[str, Plan]:
        """Those with a cache are still without it."""
        if not plan.machine.devices:
            return {choices.OWN: plan}
        bare = change_settings(plan, moe_cache_mib=0, moe_cache_cpu_share=0.0)
        found = {choices.OWN: plan}
        if fitted := self._fit(bare):
            found[choices.FITTED] = fitted
        # Fit leaves out a device that seems no faster than the CPU, but a cache needs it.
        spread = max((fitted or bare, bare), key=self._stages_on_devices)
        if plan.model.is_moe and any(spread.shares):
            layers = plan.model.layer_count
            found[choices.ON_CPU] = found[choices.CACHED] = slide(spread, layers)
            if fitted and fitted.cpu_experts < layers - 1 and any(fitted.shares):
                found[choices.MIXED] = slide(fitted, (fitted.cpu_experts + layers + 1) // 2)
        return found

    def _memory_settings(self) -> Iterator[tuple[Choice, Plan]]:
        own, plan, freedom = self._own, self._plan, self._freedom
        sizes = {own.micro_batch, *(size for size in freedom.micro_batches if size <= plan.context)}
        can_draft = own.draft_length or plan.model.has_next_token_blocks
        drafts = can_draft and freedom.varies_run_settings and self._build.can_serve
        lengths = {own.draft_length, *(_DRAFT_LENGTHS if drafts else ())}
        types = [
            kind
            for kind in _CACHE_TYPES
            if {kind} != {plan.settings.cache_k, plan.settings.cache_v}
        ]
        for size, length, kind in itertools.product(
            sorted(sizes), sorted(lengths), ("", *(types if freedom.may_change_cache_type else ()))
        ):
            changed = change_settings(plan, micro_batch=size)
            if length != own.draft_length:
                changed = choices.with_draft_length(changed, length)
            if kind:
                changed = change_settings(changed, cache_k=kind, cache_v=kind)
            yield own._replace(micro_batch=size, draft_length=length, cache_type=kind), changed

    def _sized(self) -> Iterator[tuple[Choice, Estimate]]:
        other_mode = "none" if self._plan.maps_weights else DEFAULTS.load_mode
        shares = (0.0, *(_CPU_SHARES if self._freedom.varies_run_settings else ()))
        for choice, plan in self._memory_settings():
            for (layout, placed), mode in itertools.product(
                self._placements(plan).items(), dict.fromkeys((choice.load_mode, other_mode))
            ):
                figures = self._fitting(change_settings(placed, load_mode=mode))
                chosen = choice._replace(layout=layout, load_mode=mode)
                if figures and layout in (choices.CACHED, choices.MIXED):
                    for share in shares:
                        if cached := self._with_cache(figures, share):
                            yield chosen._replace(cpu_share=share), cached
                elif figures:
                    share = chosen.cpu_share if layout == choices.OWN else 0.0
                    yield chosen._replace(cpu_share=share), figures

    def _thread_counts(self) -> list[tuple[int, int]]:
        own, (physical, logical) = self._own, self._freedom.cores
        if not self._freedom.varies_run_settings:
            return [(own.threads, own.batch_threads)]
        threads = sorted({own.threads, max(physical // 2, 1), max(physical * 3 // 4, 1), physical})
        if not (self._build.can_serve and self._build.dialect.has("--threads-batch")):
            return [(count, count) for count in threads]
        return list(itertools.product(threads, sorted({own.batch_threads, physical, logical})))

    def candidates(self) -> list[Candidate]:
        """The user's own plan comes first, whether it fits or not."""
        own = self._own
        sized = {self._plan: (own, self._sizer.estimate(self._plan))}
        for choice, figures in self._sized():
            sized.setdefault(figures.plan, (choice, figures))
        found = []
        for plan, (choice, figures) in sized.items():
            found.append(Candidate(choice, plan, figures))
            for counts in self._thread_counts():
                if counts != (own.threads, own.batch_threads):
                    varied = choice._replace(threads=counts[0], batch_threads=counts[1])
                    found.append(Candidate(varied, choices.with_threads(plan, *counts), figures))
        return found
