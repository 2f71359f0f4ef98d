"""Reads the settings of NixOS's llama-cpp service, whose keys are llama-server's long flags."""

import re

from layerdeck.formats.commands.invocation import read_invocation
from layerdeck.formats.commands.lists import listed_commands
from layerdeck.formats.commands.wrappers import Invocation
from layerdeck.formats.llamacpp.repairs import about
from layerdeck.formats.shells.command import Command
from layerdeck.formats.shells.reader import MOST_CHARACTERS
from layerdeck.formats.targets import preset_keys
from layerdeck.formats.targets.results import Candidate

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|#[^\n]*")
_VALUE = rf'((?:{_STRING}|[^;"])++);'
_SET = re.compile(rf'\bsettings\s*=\s*(?:rec\s*)?\{{((?:{_STRING}|\{{[^{{}}]*+\}}|[^{{}}"])*+)\}}')
_BINDING = re.compile(rf'"?([\w-]{{1,80}}+)"?\s*=\s*{_VALUE}')
_DOTTED = re.compile(rf"\bsettings\.{_BINDING.pattern}")
_LITERAL = re.compile(r'true|false|-?[0-9.]+|/[\w./+-]+|"(?:[^"\\$]|\\.|\$(?!\{))*+"')


def read(text: str) -> list[Candidate] | None:
    if "llama-cpp" not in text or len(text) > MOST_CHARACTERS:
        return None
    code = _COMMENT.sub(lambda found: found[1] or "", text)
    code = code[max(code.find("llama-cpp"), 0) :]
    whole = _SET.search(code)
    bindings = [*(_BINDING.findall(whole[1]) if whole else ()), *_DOTTED.findall(code)]
    if not any(preset_keys.is_basic(key) for key, _ in bindings):
        return None
    words, repairs = list[str](), list[str]()
    for key, value in ((key, value.strip()) for key, value in bindings if value.strip() != "null"):
        if _LITERAL.fullmatch(value):
            plain = re.sub(r"\\(.)", r"\1", value.removeprefix('"').removesuffix('"'))
            words += preset_keys.words_of(key, plain)
        else:
            why = "was left out, since Nix would have to work out its value."
            repairs.append(about(preset_keys.option_of(key), why))
    extra = next(iter(listed_commands(code)), Command())
    call = Invocation("llama-server", [*words, *extra.words], extra.env, repairs=repairs)
    return [Candidate("services.llama-cpp", read_invocation(call, extra))]
