"""The sentences that say what of a plan another program can't be told."""

import shlex
from collections.abc import Sequence

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.groups import setting_groups
from layerdeck.formats.llamacpp.secrets import masked
from layerdeck.plan.compile import compile_plan, split_ratio
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS, SettingValue


def _spell(setting: str, value: SettingValue) -> str:
    flag = flags.BY_SETTING[setting]
    return setting_groups(flag, value)[0][0] if isinstance(value, bool) else f"{flag.long} {value}"


def lost_settings(target: str, plan: Plan, *settings: str) -> list[str]:
    """For those of the settings that the plan changes."""
    return [
        f"{target} has nothing for {_spell(name, getattr(plan.settings, name))}."
        for name in settings
        if getattr(plan.settings, name) != getattr(DEFAULTS, name)
    ]


def lost_flags(target: str, groups: Sequence[Group]) -> list[str]:
    words = flags.join_groups(masked(groups))
    return [f"Left out {shlex.join(words)}, which {target} can't be given."] if words else []


def variables_to_set(plan: Plan) -> str:
    """The plan's variables as a message shows them."""
    return " ".join("=".join(pair) for pair in masked(compile_plan(plan).env))


def lost_variables(target: str, plan: Plan) -> list[str]:
    variables = variables_to_set(plan)
    return [f"{target} can't carry variables; set {variables} yourself."] if variables else []


def lost_slots(target: str, plan: Plan) -> list[str]:
    slots = plan.settings.slots
    return [f"{target} runs one sequence, where the plan has {slots} slots."] if slots > 1 else []


def lost_devices(target: str, plan: Plan, *prefixes: str) -> list[str]:
    """For the devices of other back ends than these."""
    names = [device.name for device in plan.listed if device.backend.prefix not in prefixes]
    if not names:
        return []
    return [f"{target} can't be told to use {', '.join(names)}, so the placement won't hold."]


def split_without_device_list(
    target: str, plan: Plan, order: Sequence[str], losses: list[str]
) -> list[int]:
    """The plan's shares for a program that always lists the devices in `order`."""
    if [name for name in order if name in plan.devices] != list(plan.devices):
        losses.append(
            f"{target} has no device list and uses {', '.join(order) or 'the CPU alone'}, so "
            "layers won't be on the planned devices."
        )
    elif idle := [name for name in order if name not in plan.devices]:
        losses.append(f"{target} has no device list, so it opens {', '.join(idle)} too.")
    shares = dict(zip(plan.devices, split_ratio(plan), strict=True))
    return [shares.get(name, 0) for name in order]
