"""llama-server commands for shells, and as a JSON array."""

import json
import shlex
from collections.abc import Iterable

from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.groups import Arguments
from layerdeck.formats.llamacpp.losses import variables_to_set
from layerdeck.formats.shells import quoting
from layerdeck.formats.targets.results import Exported
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan


def to_args(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    arguments = server_arguments(plan, dialect)
    if variables := variables_to_set(plan):
        arguments.losses.append(f"Arguments can't carry variables; set {variables} yourself.")
    return Exported(json.dumps(arguments.words) + "\n", arguments.losses)


def posix_command(
    plan: Plan, program: Group, groups: Iterable[tuple[str, ...]], separator: str = " \\\n  "
) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in compile_plan(plan).env]
    return separator.join((" ".join((*variables, shlex.join(program))), *map(shlex.join, groups)))


def to_bash(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    arguments = server_arguments(plan, dialect)
    command = posix_command(plan, dialect.command(), arguments.groups)
    return Exported(f"{command}\n", arguments.losses)


def _program_and_arguments(plan: Plan, dialect: Dialect) -> tuple[str, Arguments]:
    (program, *tool), arguments = dialect.command(), server_arguments(plan, dialect)
    arguments.groups[:0] = [(word,) for word in tool]
    return program, arguments


def to_powershell(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    program, arguments = _program_and_arguments(plan, dialect)
    text = quoting.powershell_script(compile_plan(plan).env, program, arguments.groups)
    if quoting.needs_new_powershell(arguments.words):
        text = f"#Requires -Version 7.3\n{text}"
        arguments.losses.append(
            "Before 7.3, PowerShell damages an argument that is empty, holds a double quote or "
            "ends in a backslash, so this script asks for 7.3."
        )
    elif not text.isascii():
        arguments.losses.append(
            "Windows PowerShell 5.1 reads this script's letters only from a file saved as UTF-8 "
            "with a byte order mark."
        )
    return Exported(f"{text}\n", arguments.losses)


def to_cmd(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    program, arguments = _program_and_arguments(plan, dialect)
    text = quoting.batch_file(compile_plan(plan).env, program, arguments.groups)
    return Exported(text, arguments.losses)


def windows_lines(plan: Plan, dialect: Dialect = CURRENT) -> dict[str, str]:
    """The command under the name of each shell that takes it. Often one line serves both."""
    program, arguments = _program_and_arguments(plan, dialect)
    env = compile_plan(plan).env
    if not env and (line := quoting.line_for_both_shells(program, arguments.words)):
        return {"PowerShell or cmd": line}
    lines = {"PowerShell": quoting.powershell_script(env, program, arguments.groups, True)}
    if line := quoting.cmd_line(env, program, arguments.words):
        lines["cmd"] = line
    return lines


def one_line(plan: Plan, dialect: Dialect = CURRENT, windows: bool = False) -> str:
    """For a terminal: bash's, or on Windows one that at least PowerShell takes."""
    if windows:
        return next(iter(windows_lines(plan, dialect).values()))
    groups = server_arguments(plan, dialect).groups
    return posix_command(plan, dialect.command(), groups, " ")
