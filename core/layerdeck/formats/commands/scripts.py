"""Finds the llama.cpp commands in a script, a forum post or a router's log."""

import re
from collections.abc import Iterator

from layerdeck.base.errors import InputError
from layerdeck.formats.commands.invocation import read_invocation
from layerdeck.formats.commands.wrappers import Invocation, is_llama_program, unwrap
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Effect, Flag
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.variables import PREFIX
from layerdeck.formats.shells.reader import PRINTERS, Command, Reader
from layerdeck.plan.settings import CHOICES, COMMA_LISTS, holds

_MOST_COMMANDS = 200
_SPAWN = re.compile(r"(\w{1,40}): spawning server instance with args:")
_TELLING_FLAGS = {"-ngl", "--n-gpu-layers", "--gpu-layers", "--ctx-size", "--n-cpu-moe", "-ncmoe"}
_TELLING_FLAGS |= {*flags.RULE_FLAGS, "-cmoe", "--cpu-moe"}
_PATH_FLAGS = ("--model", "--hf-repo", "--hf-file")


def router_commands(text: str) -> Iterator[Command]:
    """The router prints each argument of a server on a line of its own."""
    parts = _SPAWN.split(text)
    for function, block in zip(parts[1::2], parts[2::2], strict=True):
        command = Command(repairs=["Read the arguments from a router's log."])
        for line in block.splitlines()[1:]:
            _, found, word = line.partition(f"{function}:   ")
            if not found:
                break
            command.words.append(word.rstrip())
        yield command


def _is_ours(command: Command, call: Invocation) -> bool:
    if not command.words or command.words[0].lower() in PRINTERS:
        return False
    if is_llama_program(call.program):
        return bool(call.arguments) or any(name.startswith(PREFIX) for name in call.env)
    words = {word.partition("=")[0] for word in call.arguments}
    if not call.program:
        return bool(words & flags.BASIC_SPELLINGS)
    model = flags.flag_value(tuple(call.arguments), "-m", "--model") or ""
    starts_with_flag = bool(call.arguments) and flags.is_flag(call.arguments[0])
    return starts_with_flag and (bool(words & _TELLING_FLAGS) or model.endswith(".gguf"))


def _must_be_known(flag: Flag) -> bool:
    """A path or a port may wait for its variable, but a plan can't hold a context of $CTX."""
    if flag.places:
        return flag.long not in _PATH_FLAGS
    if not flag.is_basic and Effect.MEMORY not in flag.effects:
        return False
    is_text = holds(flag.setting, str) or holds(flag.setting, tuple[str, ...])
    return not is_text or flag.setting in (*CHOICES, *COMMA_LISTS)


def _without_unknowns(command: Command, call: Invocation) -> list[str]:
    kept: list[str] = []
    for word in call.arguments:
        before = kept[-1] if kept else ""
        flag = flags.find(before)
        is_value = flag.values > 0 if flag else flags.is_flag(before)
        if word not in command.unresolved:
            kept.append(word)
        elif not is_value:
            call.repairs.append(f"Left out {word}; the flags that it stood for are missing.")
        elif flag and _must_be_known(flag):
            call.repairs.append(f"Left out {kept.pop()} {word}, so its default applies.")
        else:
            kept.append(word)
    return kept


def _read(command: Command, call: Invocation) -> Flags:
    if command.fault:
        raise InputError(command.fault)
    call.repairs[:0] = command.repairs
    call.arguments = _without_unknowns(command, call)
    for name in [name for name, value in call.env.items() if value in command.unresolved]:
        if name != f"{PREFIX}MODEL":
            call.repairs.append(f"Left out {name}={call.env.pop(name)}.")
    return read_invocation(call)


def read_commands(commands: Iterator[Command]) -> list[Flags]:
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
            found.append(_read(command, call))
        except InputError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    for result in found:
        result.repairs += [f"Passed over another command: {error}" for error in errors[:3]]
    return found


def read_script(reader: Reader) -> list[Flags]:
    """Its commands, or else its variables alone, as in an env file."""
    found = read_commands(reader.commands())
    variables = reader.settings
    if found or not variables.env:
        return found
    variables.repairs = [repair for repair in variables.repairs if "not exported" not in repair]
    return [_read(variables, Invocation(env=variables.env))]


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
    return [_read(command, Invocation(env=command.env))] if command else []
