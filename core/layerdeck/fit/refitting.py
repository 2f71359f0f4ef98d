"""When a plan that Fit has placed has to be fitted again."""

from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.formats.llamacpp.flags import BY_SETTING, Effect
from layerdeck.plan.ownership import without_fits_settings
from layerdeck.plan.plan import Plan

_MEMORY_SETTINGS = tuple(name for name, flag in BY_SETTING.items() if Effect.MEMORY in flag.effects)


def _task(plan: Plan) -> object:
    settings = without_fits_settings(plan).settings
    values = [getattr(settings, name) for name in _MEMORY_SETTINGS]
    return plan.model, plan.machine, plan.env, plan.memory_limit, values


def needs_refit(before: Plan, after: Plan) -> bool:
    """Whether an edit has changed what Fit had to work with."""
    return _task(before) != _task(after) or before.given != after.given


def refit_goal(plan: Plan) -> str:
    """A second search for the longest context would undo the user's own choice of one."""
    return DEFAULT_GOAL if plan.fit.goal in ("", "context") else plan.fit.goal
