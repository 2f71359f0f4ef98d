"""Reads whatever was pasted or dropped. Nothing in it is run, and no host in it is contacted."""

import json
import re
from dataclasses import replace
from itertools import islice

from layerdeck.base.errors import InputError
from layerdeck.formats.commands import scripts
from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.commands.limits import stated_limit
from layerdeck.formats.commands.lists import embedded_files, listed_commands
from layerdeck.formats.commands.units import unit_commands
from layerdeck.formats.llamacpp.load_log import parse_line
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import left_out
from layerdeck.formats.programs.foreign import foreign_kind
from layerdeck.formats.shells.guess import readers_for
from layerdeck.formats.targets import (
    compose,
    ik,
    koboldcpp,
    llama_swap,
    llamasharp,
    nixos,
    preset,
    python_script,
)
from layerdeck.formats.targets.keyed import plain_json
from layerdeck.formats.targets.results import Candidate

_MOST_CHARACTERS = 4_000_000
_CONFIG_TARGETS = (koboldcpp, llamasharp, python_script, llama_swap, compose, preset, ik, nixos)
_FENCE = re.compile(r"(?m)^[ \t>]{0,20}(?:```|~~~)[\w+-]*[ \t\r]*$")
_INDENT_AND_KEY = re.compile(r"(?m)^[ \t\xa0-]*+(?:[^\s:=]++:[ \xa0]++)?")


def _with_plain_indents(text: str) -> str:
    """A web page sets indentation, and the gap after a key, in no-break spaces."""
    if "\xa0" not in text:
        return text
    return _INDENT_AND_KEY.sub(lambda found: found[0].replace("\xa0", " "), text)


def _config(text: str) -> list[Candidate] | None:
    if re.search(r"(?m)^apiVersion:", text):
        return None  # Kubernetes has keys such as `image` too, but several documents in a file.
    for target in _CONFIG_TARGETS:
        found: list[Candidate] | None = target.read(text)
        if found:
            return found
    return None


def _json_arguments(text: str) -> list[Flags]:
    if not re.match(r'\s*\[\s*"', text := plain_json(text)):
        return []
    try:
        words = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError("The text starts like a JSON array of arguments but isn't one.") from None
    if not all(type(word) in (str, int, float) for word in words):
        raise InputError("A JSON array of arguments may hold only strings and numbers.")
    return [read_command([str(word) for word in words])]


def _distinct(found: list[tuple[str, Flags]]) -> list[tuple[str, Flags]]:
    meanings: dict[str, tuple[str, Flags]] = {}
    for shell, flags in found:
        meanings.setdefault(
            repr(replace(flags, repairs=[*left_out(flags.repairs)])), (shell, flags)
        )
    return list(meanings.values())


def _shell_readings(text: str) -> list[tuple[str, Flags]]:
    found: list[tuple[str, Flags]] = []
    errors = []
    for shell, reader in readers_for(text).items():
        try:
            found += [(shell, flags) for flags in scripts.read_script(reader(text))]
        except InputError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    return found


def _unit(text: str) -> list[Flags]:
    commands = unit_commands(text)
    found = scripts.read_commands(commands or ())
    if commands and not found:
        raise InputError("The unit doesn't start llama.cpp itself; import the script that it runs.")
    return found


def _apply_stated_limit(text: str, found: list[Flags]) -> list[Flags]:
    repairs: list[str] = []
    limit = stated_limit(text, repairs) if found else None
    for flags in found:
        flags.memory_limit = flags.memory_limit or limit
        flags.repairs += repairs
    return found


def _embedded_configs(text: str) -> list[Candidate]:
    found = [entry for file in islice(embedded_files(text), 20) for entry in _config(file) or ()]
    _apply_stated_limit(text, [entry.flags for entry in found])
    return found


def _commands(text: str) -> list[Candidate]:
    plain = (
        _json_arguments(text)
        or scripts.read_commands(scripts.router_commands(text))
        or scripts.read_env_file(text)
        or _apply_stated_limit(text, scripts.read_commands(listed_commands(text)))
    )
    return _titled([("", flags) for flags in plain] or _shell_readings(text))


def _titled(readings: list[tuple[str, Flags]]) -> list[Candidate]:
    found = _distinct(readings)
    shells_differ = len({shell for shell, _ in found}) > 1
    candidates = []
    for number, (shell, flags) in enumerate(found, 1):
        title = re.split(r"[/\\]", flags.model)[-1] or "Flags without a model"
        if len(found) > 1:
            title += f" (as {shell} reads it)" if shells_differ else f" (command {number})"
        candidates.append(Candidate(title, flags))
    return candidates


def _code_of(text: str) -> list[str]:
    """The code blocks of a Markdown post, or the text itself."""
    if blocks := [block for block in _FENCE.split(text)[1::2] if block.strip()]:
        return ["\n".join(blocks), *blocks[:20]]
    inline = re.fullmatch(r"(`{1,3})([^`]+)\1", text.strip())
    return [inline[2] if inline else text]


def read_import(text: str, origin: str = "The text") -> list[Candidate]:
    """One candidate per model or possible reading, and never none."""
    text = text.lstrip("\ufeff")
    if not text.strip():
        raise InputError(f"{origin} is empty.")
    if len(text) > _MOST_CHARACTERS or "\0" in text:
        raise InputError(f"{origin} is too large or not text, so it is no command or config.")
    if kind := foreign_kind(text):
        raise InputError(f"{origin} is {kind}, a kind of text that is not imported.")
    for code in _code_of(_with_plain_indents(text)):
        units = _titled([("", flags) for flags in _unit(code)])
        if found := units or _config(code) or _embedded_configs(code) or _commands(code):
            return found
    if any(map(parse_line, text.splitlines())):
        raise InputError(f"{origin} is a load log and no command; `layerdeck explain` reads it.")
    raise InputError(f"{origin} holds no llama.cpp command, flags or config that can be read.")
