"""Picks the runner for a plan."""

from collections.abc import Callable

from layerdeck.engine.runners.base import Runner, ignore
from layerdeck.engine.runners.embedded import EmbeddedRunner
from layerdeck.engine.runners.server import ServerRunner
from layerdeck.plan.plan import Plan


def make_runner(
    plan: Plan, on_log: Callable[[str], None] = ignore, server: str | None = None
) -> Runner:
    """The user's llama-server if one is given, else the embedded engine."""
    return ServerRunner(plan, server, on_log) if server else EmbeddedRunner(plan, on_log)
