"""The candidates from one dry run for each micro-batch, which is enough to rank them.

A real search for the placement of each would take ten times as long.
"""

from bisect import bisect_left
from dataclasses import replace

from layerdeck.base.cancel import Check
from layerdeck.base.units import MIB
from layerdeck.fit.balance import slide
from layerdeck.fit.levers import Scope
from layerdeck.fit.paging import device_excess
from layerdeck.fit.plain import default_split
from layerdeck.fit.space import Space
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate, Sized
from layerdeck.memory.instant import instant_estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import links, takes_uploads
from layerdeck.speed.experts.pools import budget_shares


def spread(plan: Plan) -> Plan:
    """All layers on the devices that llama.cpp would use, and all experts on the CPU."""
    machine = plan.machine
    roomy = (n for n in machine.default_order() if machine[n].capacity > machine[n].reserve)
    pinned = (device for _, device in plan.hand_pins if device != CPU)
    devices = sorted(
        dict.fromkeys((*roomy, *pinned)),
        key=lambda name: -links(machine, name).pinned if takes_uploads(machine[name]) else 0,
    )
    bare = replace(plan, pins=plan.hand_pins, split_mode="layer", pipelining=True)
    experts = plan.model.layer_count if plan.model.is_moe and devices else 0
    return replace(default_split(bare, devices), cpu_experts=experts)


class RoughSpace(Space):
    """It takes the plan's machine as it is, and starts from the plan's `spread`."""

    def __init__(self, sizer: Sizer, plan: Plan, scope: Scope, check: Check) -> None:
        self._spread = spread(plan)
        self._searched: dict[Plan, Estimate] = {}
        super().__init__(sizer, self._spread, scope, check, reads_free_memory=False)

    def _dry_run_for(self, plan: Plan) -> Estimate:
        sizes = {"batch": plan.settings.batch, "micro_batch": plan.settings.micro_batch}
        return self._sizer.dry_run(change_settings(self._spread, moe_cache_mib=0, **sizes))

    def _estimate(self, plan: Plan) -> Estimate:
        size = plan.settings.moe_cache_mib * MIB
        caches = [
            Buffer(name, name, context=int(size * share), owner=Owner.EXPERT_CACHE)
            for name, share in (budget_shares(plan) if size else {}).items()
        ]
        known = self._searched.get(change_settings(plan, load_mode=self._spread.settings.load_mode))
        if known:
            return instant_estimate(plan, known)
        return instant_estimate(plan, self._dry_run_for(plan)).adding(Sized(tuple(caches)))

    def by_slider(self, plan: Plan) -> Plan | None:
        """The lowest slider value at which the devices have room."""
        known, top = self._dry_run_for(plan), self._spread.cpu_experts

        def has_room(value: int) -> bool:
            self._check()
            return device_excess(self._estimate(slide(plan, value, known))) == 0

        lowest = bisect_left(range(top + 1), True, key=has_room)
        return slide(plan, lowest, known) if lowest <= top else None

    def _fit(self, plan: Plan) -> Plan | None:
        # The slider can't leave whole layers to the CPU, or prefer the layers of a loop.
        slid = self.by_slider(plan) if plan.model.loop.passes == 1 else None
        if slid is None and (searched := super()._fit(plan)):
            self._searched[searched] = self._sizer.estimate(searched)
            return searched
        return slid

    def _stages_on_devices(self, plan: Plan) -> int:
        return plan.stage_count - plan.homes.count(CPU)
