"""Finds the llama.cpp commands in a script, a forum post or a router's log."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from layerdeck.base.errors import InputError
from layerdeck.formats.commands.invocation import read_invocation
from layerdeck.formats.commands.wrappers import (
    TELLING_SPELLINGS,
    Invocation,
    is_known_program,
    is_llama_program,
    unwrap,
)
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import Harmless
from layerdeck.formats.llamacpp.variables import PREFIX
from layerdeck.formats.programs import bindings, koboldcpp
from layerdeck.formats.programs.foreign import foreign_title
from layerdeck.formats.shells.command import Command
from layerdeck.formats.shells.reader import PRINTERS, Reader

_MOST_COMMANDS = 200
_SPAWN = re.compile(r"(\w{1,40}): spawning server instance with args:")
_TELLING_FLAGS = {"-ngl", "--n-gpu-layers", "--gpu-layers", "--ctx-size", "--n-cpu-moe", "-ncmoe"}
_TELLING_FLAGS |= {
    *flags.RULE_FLAGS,
    "-cmoe",
    "--cpu-moe",
    *koboldcpp.OWN_FLAGS,
    *bindings.OWN_FLAGS,
}


def router_commands(text: str) -> Iterator[Command]:
    """The router prints each argument of a server on a line of its own."""
    parts = _SPAWN.split(text)
    for function, block in zip(parts[1::2], parts[2::2], strict=True):
        command = Command(repairs=[Harmless("Read the arguments from a router's log.")])
        for line in block.splitlines()[1:]:
            _, found, word = line.partition(f"{function}:   ")
            if not found:
                break
            command.words.append(word.rstrip())
        yield command


def _only_prints(word: str) -> bool:
    flag = flags.find(word)
    return flag is not None and flag.only_prints


def _is_ours(command: Command, call: Invocation) -> bool:
    if not command.words or command.words[0].lower() in PRINTERS:
        return False
    if call.arguments and all(map(_only_prints, call.arguments)):
        return False
    if is_llama_program(call.program):
        return bool(call.arguments) or any(name.startswith(PREFIX) for name in call.env)
    if is_known_program(call.program) or foreign_title(call.program):
        return bool(call.arguments) or "KCPP_ARGS" in call.env
    words = {word.partition("=")[0] for word in call.arguments}
    if not call.program:
        return bool(words & TELLING_SPELLINGS)
    model = flags.flag_value(tuple(call.arguments), "-m", "--model") or ""
    starts_with_flag = bool(call.arguments) and flags.is_flag(call.arguments[0])
    return starts_with_flag and (bool(words & _TELLING_FLAGS) or model.endswith(".gguf"))


def read_commands(commands: Iterable[Command]) -> list[Flags]:
    """Those that start llama.cpp. One that can't be read is an error only if all are."""
    found: list[Flags] = []
    errors: list[InputError] = []
    for command in commands:
        call = unwrap(command.words, command.env)
        if not _is_ours(command, call):
            continue
        if len(found) + len(errors) == _MOST_COMMANDS:
            raise InputError(f"The text holds more than {_MOST_COMMANDS} commands; paste one.")
        try:
            found.append(read_invocation(call, command))
        except InputError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    for result in found:
        result.repairs += [Harmless(f"Passed over another command: {e}") for e in errors[:3]]
    return found


def _unused_flags(reader: Reader) -> Iterator[tuple[str, Command]]:
    """The variables that hold flags and were never used, each as the command that it would be."""
    for name, value in reader.unused_variables.items():
        reader.current = replace(value, repairs=list(value.repairs))
        words = value.words
        if len(words) == 1:
            words = [field.strip("\"'") for field in reader.split_fields(words[0]) if field]
        if len(words) > 1 and not TELLING_SPELLINGS.isdisjoint(words):
            command = replace(reader.current, words=words, env=dict(reader.settings.env))
            command.inherit_unknowns(reader.settings)
            command.repairs += (*reader.settings.repairs, Harmless(f"Read the flags in {name}."))
            yield name, command


def read_script(reader: Reader) -> list[Flags]:
    """Its commands, or else its variables alone, as in a fragment or an env file."""
    found = read_commands(reader.commands())
    variables, spare = reader.settings, dict(_unused_flags(reader))
    for result in found:
        result.repairs += [Harmless(f"{name} holds flags that no command uses.") for name in spare]
    if not found and spare:
        return read_commands(spare.values())
    if found or not variables.env:
        return found
    variables.repairs = [repair for repair in variables.repairs if "not exported" not in repair]
    return [read_invocation(Invocation(env=variables.env), variables)]


def _env_file_command(text: str) -> Command | None:
    """Docker takes the values of an env file as they stand, so patterns keep their backslashes."""
    lines = [line.strip() for line in text.splitlines()]
    settings = [re.fullmatch(r"(\w+)=(.*)", line) for line in lines if line and line[0] != "#"]
    command = Command()
    for found in settings:
        if not found or re.search(
            r"""^['"(]|\$[\w{(]|\s[-#]|\s\w+=|llama-(?:server|cli)|\\$""", found[2]
        ):
            return None
        command.env[found[1]] = found[2]
    return command if any(name.startswith(PREFIX) for name in command.env) else None


def read_env_file(text: str) -> list[Flags]:
    command = _env_file_command(text)
    return [read_invocation(Invocation(env=command.env), command)] if command else []
