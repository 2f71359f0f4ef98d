"""Takes out of a command what only running it would tell, and names each such part."""

import re
from collections.abc import Iterable
from itertools import pairwise

from layerdeck.base.errors import InputError
from layerdeck.formats.commands.wrappers import Invocation, is_known_program
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Flag
from layerdeck.formats.llamacpp.repairs import Harmless, about, may_take_memory, mended
from layerdeck.formats.llamacpp.variables import PREFIX, is_engine_variable, is_risky_variable
from layerdeck.formats.programs import bindings
from layerdeck.formats.shells.command import Command
from layerdeck.plan.edits import MODEL_FLAGS
from layerdeck.plan.settings import CHOICES, COMMA_LISTS, holds

_MOST_UNKNOWNS = 1000  # Each is looked for in every word.


def _must_be_known(flag: Flag) -> bool:
    """A path or a port may wait for its variable, but a plan can't hold a context of $CTX."""
    if flag.places:
        return flag.long not in MODEL_FLAGS
    if not flag.is_basic and not may_take_memory(flag.long):
        return False
    is_text = holds(flag.setting, str) or holds(flag.setting, tuple[str, ...])
    return not is_text or flag.setting in (*CHOICES, *COMMA_LISTS)


def _is_unknown(word: str, command: Command) -> bool:
    return any(part in word for part in command.unresolved)


def _file_name_alone(word: str, computed: Iterable[str]) -> str:
    """The name of a model file whose folder is computed, or else nothing."""
    name = re.split(r"[/\\]", word)[-1]
    rest = word[max(word.rfind(part) + len(part) for part in computed if part in word) :]
    return name if name.endswith(".gguf") and rest[1:].endswith(name) else ""


def _known_arguments(call: Invocation, command: Command) -> list[str]:
    kept: list[str] = []
    for word in call.arguments:
        before = kept[-1] if kept else ""
        flag = flags.find(before)
        is_value = flag.values > 0 if flag else flags.is_flag(before)
        is_computed = any(part in word for part in command.computed)
        if not _is_unknown(word, command):
            kept.append(word)
        elif flags.is_flag(word):
            call.repairs.append(about(word.partition("=")[0], "was left out with its value."))
        elif not is_value:
            call.repairs.append(f"The flags that {word:.80} stands for were left out.")
        elif is_computed and (name := _file_name_alone(word, command.computed)):
            mended(call.repairs, f"Left out the folder of {name}, which is computed.")
            kept.append(name)
        elif is_computed or (flag and _must_be_known(flag)):
            call.repairs.append(about(kept.pop(), f"{word:.80} was left out; its default applies."))
        else:
            kept.append(word)
    return kept


def _about_variable(name: str, rest: str) -> str:
    if flag := flags.BY_VARIABLE.get(name):
        return about(flag.long, f"({name}) {rest}")
    steers = is_engine_variable(name) and not is_risky_variable(name) and "OMP_" not in name
    is_read = steers or name.startswith("KCPP_") or name in bindings.VARIABLES
    return f"{name} {rest}" if is_read else Harmless(f"{name} {rest}")


def drop_unknowns(call: Invocation, command: Command) -> None:
    if len(command.unresolved) > _MOST_UNKNOWNS:
        raise InputError(f"A command has over {_MOST_UNKNOWNS} values that the text doesn't give.")
    hides_flags = _is_unknown(call.program, command) and not is_known_program(call.program)
    if hides_flags or call.program.endswith((".sh", ".bat", ".cmd", ".ps1")):
        call.repairs.append(f"Any flags that {call.program:.80} adds were left out.")
    neighbours = set(pairwise(call.arguments))
    for place, why in sorted(command.guesses):
        if place in neighbours:
            call.repairs.append(about(place[0], f"is a guess, since {why}."))
        elif len(place) == 1:
            call.repairs.append(_about_variable(place[0], f"is a guess, since {why}."))
        else:
            call.repairs.append(f"The command is a guess, since {why}.")
    call.arguments = _known_arguments(call, command)
    unknown = [name for name, value in call.env.items() if _is_unknown(value, command)]
    for name in (*unknown, *(name for name in call.inherited if name not in call.env)):
        if name != f"{PREFIX}MODEL":
            call.env.pop(name, None)
            call.repairs.append(_about_variable(name, "was left out, as its value is not known."))
