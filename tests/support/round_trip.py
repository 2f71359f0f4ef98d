"""The law of every format: what was exported and read again is the same load."""

from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.plan.placement import place


def assert_round_trip(sizer, plan, flags):
    """Returns the plan that the flags give, for further checks."""
    again = apply_flags([flags], plan.model, plan.machine).plan
    assert again.homes == plan.homes
    assert place(again).devices == place(plan).devices
    assert sizer.dry_run(again).buffers == sizer.dry_run(plan).buffers
    return again
