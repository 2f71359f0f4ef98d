"""Keeps keys and codes out of shared text and logs."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from layerdeck.base.secrets import SECRET_ENDING
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.groups import further_groups
from layerdeck.plan.plan import Plan, pairs

HIDDEN = "(hidden)"
KEY_VARIABLE = flags.BY_SETTING["api_key"].variable
_END_OF_KEY = re.compile(r"(?<=api_keys: )\*{4}.*")  # llama-server logs the last four characters
_SECRET_NAME = re.compile(rf"(?i)(?:^|[-_]){SECRET_ENDING}$")


def is_secret(name: str) -> bool:
    """Whether the value of this flag or variable is a key or a code."""
    flag = flags.find(name)
    return flag.secret if flag else bool(_SECRET_NAME.search(name))


def accepted_keys(plan: Plan) -> str:
    """The keys of a server that we start. Like llama.cpp, this adds those of LLAMA_API_KEY."""
    keys = (plan.settings.api_key, dict(plan.env).get(KEY_VARIABLE), os.environ.get(KEY_VARIABLE))
    return ",".join(filter(None, keys))


def masked(groups: Iterable[Group]) -> list[Group]:
    return [(g[0], HIDDEN) if len(g) > 1 and is_secret(g[0]) else g for g in groups]


def for_display(plan: Plan) -> Plan:
    """The plan with a placeholder for each key and code."""
    return replace(
        plan,
        settings=replace(plan.settings, api_key=HIDDEN if plan.settings.api_key else ""),
        passthrough=flags.join_groups(masked(flags.group_flags(plan.passthrough))),
        env=tuple((name, HIDDEN if is_secret(name) else value) for name, value in plan.env),
    )


def without_secrets(plan: Plan) -> Plan:
    kept = [group for group in flags.group_flags(plan.passthrough) if not is_secret(group[0])]
    return replace(
        plan,
        settings=replace(plan.settings, api_key=""),
        passthrough=flags.join_groups(kept),
        env=tuple((name, value) for name, value in plan.env if not is_secret(name)),
        held_env=tuple((name, value) for name, value in plan.held_env if not is_secret(name)),
    )


def with_secrets_of(plan: Plan, owner: Plan) -> Plan:
    """A plan that was stored without keys and codes, with those of another."""
    plan = without_secrets(plan)
    secret_flags = [g for g in flags.group_flags(owner.passthrough) if is_secret(g[0])]
    secret_variables = {name: value for name, value in owner.env if is_secret(name)}
    return replace(
        plan,
        settings=replace(plan.settings, api_key=owner.settings.api_key),
        passthrough=plan.passthrough + flags.join_groups(secret_flags),
        env=pairs(dict(plan.env) | secret_variables),
    )


class Censor:
    """Hides a plan's keys and codes wherever a program repeats them in its output."""

    def __init__(self, plan: Plan) -> None:
        given = [*further_groups(plan), *plan.env, (KEY_VARIABLE, accepted_keys(plan))]
        values = {value for name, *values in given if is_secret(name) for value in values}
        values |= {part.strip() for value in values for part in value.split(",")}
        longest_first = sorted(filter(None, values), key=len, reverse=True)
        # Whole words only, or a key such as "1" would garble every size in the log.
        options = "|".join(map(re.escape, longest_first))
        self._pattern = re.compile(rf"(?<![\w.])(?:{options})(?!\.?\w)") if options else None

    def __call__(self, line: str) -> str:
        line = _END_OF_KEY.sub(HIDDEN, line)
        return self._pattern.sub(HIDDEN, line) if self._pattern else line
