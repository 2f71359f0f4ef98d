"""The plan that fits and differs least from the one that a log was written by."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from layerdeck.base.cancel import Check
from layerdeck.base.units import MIB, format_size
from layerdeck.explain.account import Shortage
from layerdeck.explain.rebuild import Rebuilt
from layerdeck.fit.balance import can_balance, slide
from layerdeck.fit.changes import describe_changes
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import Fitted
from layerdeck.fit.limits import lowest_slider
from layerdeck.formats.llamacpp.server_log.failures import Purpose
from layerdeck.formats.llamacpp.server_log.starts import Start
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan

_NEGLIGIBLE = 16 * MIB


@dataclass(frozen=True)
class Correction:
    """Memory of a device that the log shows to be out of reach, though our figures count on it."""

    device: str
    nbytes: int
    reason: str


def _beside_the_weights(buffers: tuple[Buffer, ...], device: str) -> int:
    return sum(
        buffer.total - (buffer.weights if buffer.owner is Owner.MODEL else 0)
        for buffer in buffers
        if buffer.device == device
    )


def _larger_buffers(
    figures: Figures, start: Start, shortage: Shortage | None
) -> Iterator[Correction]:
    """Another build's graph, or a projector that isn't here, takes more than we size."""
    logged = start.sizes.owned_buffers(figures.plan.machine)
    for name in figures.plan.devices:
        theirs = _beside_the_weights(logged, name)
        if shortage and shortage.device == name:
            for_the_model = shortage.owner is Owner.MODEL
            if not (for_the_model and shortage.purpose in (Purpose.WEIGHTS, Purpose.UNKNOWN)):
                theirs += shortage.asked or 0
        if (more := theirs - _beside_the_weights(figures.buffers, name)) > _NEGLIGIBLE:
            reason = f"the log's buffers there take {format_size(more)} more than those sized here"
            yield Correction(name, more, reason)


def corrections(
    rebuilt: Rebuilt, figures: Figures, start: Start, shortage: Shortage | None
) -> list[Correction]:
    """Without these, the very plan that failed could be offered as one that fits."""
    found = []
    if rebuilt.settings_known and figures.certainty is Certainty.CONFIRMED:
        found = list(_larger_buffers(figures, start, shortage))
    if not shortage or shortage.device not in (CPU, *figures.plan.machine.names):
        return found
    name = shortage.device
    usage = figures.usage[name]
    # The weights are allocated first, so where they failed, a smaller cache would not have helped.
    allocated = usage.weights if shortage.is_of_weights else usage.used
    needed = allocated + sum(c.nbytes for c in found if c.device == name)
    unexplained = usage.device.capacity - max(needed, shortage.needed)
    if unexplained >= 0 and name not in rebuilt.described:
        reason = f"it ran out although {format_size(unexplained)} should have been left"
        found.append(Correction(name, unexplained + MIB, reason))
    return found


def corrected(plan: Plan, found: list[Correction]) -> Plan:
    """As headroom, a correction shows in the plan and lasts through later edits."""
    machine = plan.machine
    for correction in found:
        device = machine[correction.device]
        machine = machine.with_device(replace(device, headroom=device.reserve + correction.nbytes))
    return replace(plan, machine=machine)


def nearest_fit(sizer: Sizer, plan: Plan, check: Check) -> Fitted[Figures]:
    """The mildest change that is enough: none, the slider, any placement, and last a setting."""

    def reached(figures: Figures) -> Fitted[Figures]:
        return Fitted(figures, tuple(describe_changes(plan, figures.plan)))

    as_it_is = reached(sizer.size(plan, check))
    if as_it_is.accepted or as_it_is.figures.refused:
        return as_it_is
    top = plan.model.layer_count if plan.model.is_moe else 0
    for balance in (True, False) if can_balance(plan) else (False,):
        at = partial(slide, plan, known=as_it_is.figures, balance=balance)
        if slid := lowest_slider(sizer, at, top, check):
            return reached(slid)
    fitted = fit_for_build(sizer, plan, check=check)
    if not fitted.accepted and plan.hand_pins:
        fitted = fit_for_build(sizer, plan, unpin=True, check=check)
    if fitted.accepted or not fitted.ways_out:
        return fitted
    first, *others = fitted.ways_out
    way_out = reached(sizer.size(first.plan, check))
    changes = way_out.changes
    if first.plan.settings.cache_k != plan.settings.cache_k:
        changes = (f"{first.label}.", *changes)
    return replace(way_out, changes=changes, ways_out=tuple(others))
