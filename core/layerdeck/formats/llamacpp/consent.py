"""Which flags of a plan may reach a run.

A plan may come from a stranger. So a flag that opens the network, writes files or is unknown to us
is given to a program that we start only if the user typed it or agreed to it. The agreement is
never part of the plan, since then a file could claim it.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import OWN_PAGES_ONLY, is_loopback
from layerdeck.formats.llamacpp.flags import Effect, Group
from layerdeck.formats.llamacpp.groups import further_groups
from layerdeck.formats.llamacpp.other_programs import IK, program_of
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS

_RISKS = (Effect.NETWORK, Effect.FILES)


class Runnable(NamedTuple):
    plan: Plan
    remarks: list[str]  # on each flag that was left out


def risk_of(group: Group) -> str:
    """What a flag does that needs the user's word, such as 'writes files'; or nothing."""
    flag = flags.find(group[0])
    if flag is None:
        is_unknown = flags.is_flag(group[0]) and program_of(group[0]) != IK
        return "is unknown to Layerdeck" if is_unknown else ""
    if flags.spelling(group[0]) in flag.off or (flag.long, *group[1:]) == OWN_PAGES_ONLY:
        return ""
    if flag.setting == "host" and is_loopback(group[-1]):
        return ""
    return " and ".join(effect.value for effect in _RISKS if effect in flag.effects)


def _spoils_run(group: Group) -> bool:
    flag = flags.find(group[0])
    return flag is not None and (flag.spoils_run or flag.only_prints)


def risky_flags(plan: Plan) -> list[Group]:
    return [group for group in further_groups(plan) if risk_of(group)]


def needing_consent(plan: Plan, agreed: Collection[Group] = ()) -> list[Group]:
    """The flags that a run would get if the user agreed to them."""
    return [g for g in risky_flags(plan) if g not in agreed and not _spoils_run(g)]


def for_a_run(plan: Plan, agreed: Collection[Group]) -> Runnable:
    remarks, defaults = [], {}
    refused = needing_consent(plan, agreed)
    for group in refused:
        remarks.append(
            f"{group[0]} {risk_of(group)}, so it is left out of this run; exports keep it."
        )
        if (flag := flags.find(group[0])) and flag.setting:
            defaults[flag.setting] = getattr(DEFAULTS, flag.setting)
    kept = []
    for group in flags.group_flags(plan.passthrough):
        if _spoils_run(group):
            remarks.append(f"{group[0]} is left out of this run; exports keep it.")
        elif group not in refused:
            kept.append(group)
    settings = replace(plan.settings, **defaults)
    return Runnable(replace(plan, settings=settings, passthrough=flags.join_groups(kept)), remarks)
