"""The words for the slider's lowest fitting value. They stand beside the plan's verdict."""

from layerdeck.memory.figures import Figures


def describe_mark(lowest: int | None, figures: Figures) -> str:
    """`figures` are those of the open plan, which the slider alone may not be able to reach."""
    plan = figures.plan
    if figures.refused:
        return ""
    if lowest is None:
        if not figures.fits:
            return "no value fits"
        return "needs Fit's pins" if plan.fitted_pins else ""
    # Fit's pins can make a plan fit below the mark, and moving the slider lets them go.
    condition = " without Fit's pins" if plan.fitted_pins else ""
    if figures.unsized or figures.problem:
        return f"▲ needs at least {lowest}{condition}"
    if figures.fits or plan.cpu_experts < lowest:
        return f"▲ fits from {lowest}{condition}"
    # A higher value can overflow the host, and the mark's layer split may be another one.
    if plan.cpu_experts == lowest and not condition:
        condition = " with another layer split"
    return f"▲ fits at {lowest}{condition}"
