"""The plans that need no search: a layer split and a slider value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from layerdeck.base.cancel import Check
from layerdeck.fit.balance import can_balance, slide
from layerdeck.fit.limits import propose_slider
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.plan.shares import split_stages


def default_split(plan: Plan, devices: Sequence[str]) -> Plan:
    """Every layer offloaded to these devices, and shared out by their memory."""
    capacities = [plan.machine[name].capacity for name in devices]
    return replace(plan, devices=tuple(devices), shares=split_stages(plan.stage_count, capacities))


def fitting_slider(sizer: Sizer, plan: Plan, check: Check) -> Estimate | None:
    """The lowest slider value that fits, with the split cut anew or else as it is."""
    top = plan.model.layer_count if plan.model.is_moe else 0
    known = sizer.dry_run(slide(plan, top, balance=False))

    def at(value: int, balance: bool) -> Plan:
        check()
        return slide(plan, value, known, balance)

    for balance in (True, False) if can_balance(plan) else (False,):
        value = propose_slider(sizer, partial(at, balance=balance), top)
        if value is not None:
            return sizer.dry_run(at(value, balance))
    return None
