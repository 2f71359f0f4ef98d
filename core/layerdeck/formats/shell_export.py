"""llama-server commands for shells, and as a JSON array."""

import json
import shlex
from collections.abc import Iterable

from layerdeck.formats.arguments import server_arguments
from layerdeck.formats.dialect import CURRENT, Dialect
from layerdeck.formats.exported import Exported
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan


def to_args(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    arguments = server_arguments(plan, dialect)
    if env := compile_plan(plan).env:
        variables = " ".join(f"{name}={value}" for name, value in env)
        arguments.losses.append(f"Arguments can't carry variables; set {variables} yourself.")
    return Exported(json.dumps(arguments.words) + "\n", arguments.losses)


def posix_command(
    plan: Plan, program: str, groups: Iterable[tuple[str, ...]], separator: str = " \\\n  "
) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in compile_plan(plan).env]
    return separator.join((" ".join((*variables, shlex.quote(program))), *map(shlex.join, groups)))


def to_bash(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    arguments = server_arguments(plan, dialect)
    command = posix_command(plan, dialect.program("llama-server"), arguments.groups)
    return Exported(f"{command}\n", arguments.losses)


def one_line(plan: Plan, windows: bool = False) -> str:
    return posix_command(plan, "llama-server", server_arguments(plan).groups, " ")
