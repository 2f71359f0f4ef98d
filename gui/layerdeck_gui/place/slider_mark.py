"""The words for the slider's lowest fitting value. They stand beside the plan's verdict."""

from layerdeck.memory.figures import Estimate, Figures, Verdict


def describe_mark(mark: Figures | None, figures: Estimate) -> str:
    """`figures` are those of the open plan, which the slider alone may not be able to reach."""
    plan = figures.plan
    if figures.refused:
        return ""
    if mark is None:
        if not figures.has_room:
            return "no value fits"
        return "needs Fit's pins" if plan.fitted_pins else ""
    lowest = mark.plan.cpu_experts
    # Fit's pins can make a plan fit below the mark, and moving the slider lets them go.
    condition = " without Fit's pins" if plan.fitted_pins else ""
    if mark.verdict is not Verdict.FITS:
        return f"▲ needs at least {lowest}{condition}"
    if figures.has_room or plan.cpu_experts < lowest:
        return f"▲ fits from {lowest}{condition}"
    # A higher value can overflow the host, and the mark's layer split may be another one.
    if plan.cpu_experts == lowest and not condition:
        condition = " with another layer split"
    return f"▲ fits at {lowest}{condition}"
