"""The plan that fits and differs least from the one that a log was written by."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from layerdeck.base.cancel import Check
from layerdeck.base.units import MIB, format_size
from layerdeck.explain.account import Shortage
from layerdeck.explain.known_faults import extra_weights
from layerdeck.explain.rebuild import Rebuilt
from layerdeck.fit.balance import can_balance, slide
from layerdeck.fit.changes import describe_changes
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import Fitted
from layerdeck.fit.limits import lowest_slider
from layerdeck.fit.sessions import with_more_sessions
from layerdeck.formats.llamacpp.server_log.failures import Purpose
from layerdeck.formats.llamacpp.server_log.starts import Start
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan

_NEGLIGIBLE = 16 * MIB
_LEAST_GAIN = 256 * MIB  # on a device that ran out and keeps no headroom by itself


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


def _unexplained(
    figures: Figures, shortage: Shortage, found: list[Correction]
) -> Iterator[Correction]:
    """If the log doesn't say which device ran out, it may have been any."""
    is_named = shortage.device in figures.usage
    for name in [shortage.device] if is_named else figures.plan.devices:
        usage = figures.usage[name]
        # Weights are allocated first, so where they failed, a smaller cache would not have helped.
        allocated = usage.weights if shortage.is_of_weights else usage.used
        needed = allocated + sum(c.nbytes for c in found if c.device == name)
        left = usage.device.capacity - max(needed, shortage.needed if is_named else 0)
        if left >= 0:
            reason = f"memory ran out although {format_size(left)} should have been left"
            yield Correction(name, left + (MIB if usage.device.reserve else _LEAST_GAIN), reason)


def _more_weights(
    figures: Figures, start: Start, shortage: Shortage | None
) -> Iterator[Correction]:
    for name, more in extra_weights(figures, start, shortage).items():
        yield Correction(name, more, f"the log's weights there take {format_size(more)} more")


def corrections(
    rebuilt: Rebuilt, figures: Figures, start: Start, shortage: Shortage | None
) -> list[Correction]:
    """Without these, the very plan that failed could be offered as one that fits."""
    found = list(_more_weights(figures, start, shortage))
    if rebuilt.settings_known and figures.certainty is Certainty.CONFIRMED:
        found += _larger_buffers(figures, start, shortage)
    return found + list(_unexplained(figures, shortage, found) if shortage else ())


def corrected(plan: Plan, found: list[Correction]) -> Plan:
    """As headroom, a correction shows in the plan and lasts through later edits."""
    machine = plan.machine
    for correction in found:
        device = machine[correction.device]
        machine = machine.with_device(replace(device, headroom=device.reserve + correction.nbytes))
    return replace(plan, machine=machine)


def nearest_fit(sizer: Sizer, plan: Plan, check: Check) -> Fitted[Figures]:
    """The mildest change that is enough: none, NPU sessions, the slider, a placement, a setting."""

    def reached(figures: Figures) -> Fitted[Figures]:
        return Fitted(figures, tuple(describe_changes(plan, figures.plan)))

    as_it_is = reached(sizer.size(plan, check))
    if as_it_is.accepted or as_it_is.figures.problem:
        return as_it_is
    for more in (reached(sizer.size(other, check)) for other in with_more_sessions(plan)):
        if more.accepted:
            return more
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
