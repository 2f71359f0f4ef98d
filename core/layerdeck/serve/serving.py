"""A plan as a server for other programs, at an address that stays the same from run to run."""

from collections.abc import Callable, Collection
from dataclasses import replace

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import preferences
from layerdeck.engine.runners.base import Runner
from layerdeck.formats.llamacpp.applying import Applied, apply_flags
from layerdeck.formats.llamacpp.arguments import is_loopback
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.flags import Group, flag_value
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.formats.llamacpp.secrets import accepted_keys
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan

DEFAULT_PORT = 9931  # llama-server's own
_PORT_KEY = "port"


def usual_port() -> int:
    """The port of every plan that names none."""
    port: int = preferences.get(_PORT_KEY, DEFAULT_PORT)
    return port if 0 < port < 65536 else DEFAULT_PORT


def set_usual_port(port: int) -> None:
    preferences.set(_PORT_KEY, port)


def port_of(plan: Plan) -> int:
    return plan.settings.port or usual_port()


def serve(
    plan: Plan, sizer: Sizer, on_log: Callable[[str], None], agreed: Collection[Group]
) -> Runner:
    """A run that stays up, so its growth is limited to the memory that is free at its load."""
    runner = sizer.build.runner(plan, on_log, agreed, port_of(plan))
    runner.prepare = lambda runnable: sizer.size(runnable).plan_to_run
    return runner


def exposure(plan: Plan, dialect: Dialect = CURRENT) -> str:
    """A warning if the network or a web page could use the model; or nothing."""
    host = plan.settings.host
    if accepted_keys(plan):
        return ""
    if not is_loopback(host):
        return f"There is no API key, so anybody who can reach {host} can use the model."
    if not dialect.has("--cors-origins"):
        return "This build lets any web page use the model. Set an API key, or use a newer build."
    if flag_value(plan.passthrough, "--cors-origins") == "*":
        return "There is no API key, so any web page can use the model."
    return ""


def with_extra_flags(plan: Plan, words: list[str]) -> Applied:
    """Replace the plan's free flags. One that stands for a setting becomes that setting."""
    typed = parse_flags(words)
    if typed.model or typed.rpc:
        raise InputError("The model and the RPC servers are chosen in the window, not by flags.")
    return apply_flags([typed], plan.model, plan.machine, replace(plan, passthrough=()))
