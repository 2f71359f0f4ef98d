"""Gives the flags and variables of a stored plan the checks of an import.

This is also the migration from plan format 1, where every setting but the basic ones was a flag.
A file that opened once must open again, so a flag that can't be used is named and left out.
"""

from collections.abc import Iterable
from dataclasses import replace

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.applying import apply_flags, without_address
from layerdeck.formats.llamacpp.parse import Flags, parse_flags
from layerdeck.formats.llamacpp.repairs import about, mended
from layerdeck.formats.llamacpp.variables import PREFIX, is_risky_variable, variable_flags
from layerdeck.hardware.visibility import visibility_variables
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.remap import with_machine
from layerdeck.plan.settings import DEFAULTS


def _read(words: Iterable[str], repairs: list[str]) -> Flags:
    usable = []
    for group in flags.group_flags(words):
        try:
            alone = parse_flags(group)
        except InputError as error:
            repairs.append(about(group[0], f"was left out of the plan ({str(error).rstrip('.')})."))
            continue
        if alone.model or alone.rpc:
            mended(repairs, f"Left out {group[0]}: the plan itself names its model and devices.")
        else:
            usable.append(group)
    found = without_address(parse_flags(flags.join_groups(usable)))
    return replace(found, repairs=repairs + found.repairs)


def _from_variables(plan: Plan) -> Flags:
    """llama.cpp lets a flag beat its variable, and a plan's command always has these flags."""
    repairs: list[str] = []
    found = _read(variable_flags(dict(plan.env), repairs), repairs)
    for always_written in ("devices", "n_gpu_layers"):
        found.placement.pop(always_written, None)
    found.settings = {
        name: value
        for name, value in found.settings.items()
        if name != "context" and getattr(plan.settings, name) == getattr(DEFAULTS, name)
    }
    return found


def check_flags(plan: Plan) -> tuple[Plan, list[str]]:
    """The plan with its flags as settings and placement, and what there is to say about them."""
    if not plan.passthrough and not plan.env:
        return plan, []
    by_variable, by_flag = _from_variables(plan), _read(plan.passthrough, [])
    if by_variable.overrides or by_flag.overrides:
        # The engine adds rules up in the order in which it meets them.
        rules = (*by_variable.overrides, *compile_plan(plan).overrides, *by_flag.overrides)
        by_flag.placement["overrides"] = rules
    others = {name: value for name, value in plan.env if not name.startswith(PREFIX)}
    held = {name: value for name, value in others.items() if is_risky_variable(name)}
    bare = replace(
        plan,
        passthrough=(),
        env=pairs({name: value for name, value in others.items() if name not in held}),
        held_env=pairs(dict(plan.held_env) | held),
    )
    try:
        applied = apply_flags((by_variable, by_flag), plan.model, plan.machine, bare)
    except InputError as error:
        by_flag.repairs.append(f"The plan's placement flags were left out: {error}")
        layers = [replace(layer, placement={}) for layer in (by_variable, by_flag)]
        applied = apply_flags(layers, plan.model, plan.machine, bare)
    # A plan of format 1 didn't know that its variables hide cards.
    plan, changes = applied.plan, list[str]()
    if visibility_variables(dict(plan.env)) != plan.machine.seen_with:
        plan, changes = with_machine(plan, plan.machine)
    return plan, applied.remarks + changes
