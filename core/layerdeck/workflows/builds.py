"""What the choice of a build does to a plan."""

from layerdeck.base.cancel import Check
from layerdeck.base.units import MIB, format_size
from layerdeck.engine.build import BUILT_IN
from layerdeck.memory.figures import Figures, Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.plan.plan import Plan


def differences(before: Figures, after: Figures) -> list[str]:
    found = []
    for name, usage in after.usage.items():
        change = usage.used - before.usage[name].used
        if abs(change) >= MIB:
            more = "more" if change > 0 else "less"
            found.append(f"{format_size(abs(change))} {more} on {name}")
    return found


def describe_change(plan: Plan, old: Sizer, new: Sizer, check: Check) -> str:
    """What going from one build to another changes in the plan's figures and verdict."""
    before, after = old.size(plan, check), new.size(plan, check)
    if after.verdict in (Verdict.REFUSED, Verdict.UNKNOWN) or before.problem:
        return verdict_sentence(after)
    changes = differences(before, after)
    if not changes:
        return "The plan's figures are the same."
    text = f"The plan takes {' and '.join(changes)}"
    if before.has_room == after.has_room:
        return f"{text}."
    return f"{text}, so it {'now fits' if after.has_room else 'no longer fits'}."


def explain_overflow(plan: Plan, sizer: Sizer) -> str:
    """Why a plan that was saved as fitting doesn't fit, where an older build is the reason."""
    if not sizer.build.reserves_all_logits or (chosen := sizer.size(plan)).has_room:
        return ""
    usual = sizer.for_build(BUILT_IN).size(plan)
    if usual.verdict is not Verdict.FITS:
        return ""
    return (
        f"This plan fits on the built-in engine, but takes "
        f"{' and '.join(differences(usual, chosen))} with {sizer.build.title}, the chosen build."
    )
