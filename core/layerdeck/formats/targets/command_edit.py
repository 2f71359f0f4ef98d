"""Puts a plan's flags into a command that somebody wrote, and leaves the rest as written."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.formats.commands.wrappers import is_llama_program, program_name, unwrap
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.groups import setting_groups
from layerdeck.formats.targets.revision import (
    MODEL,
    RULES,
    Revision,
    by_family,
    family_of,
    is_decided_by_plan,
    meaning,
)

_SHELLS = ("sh", "bash", "zsh", "dash", "cmd", "powershell", "pwsh", "ssh")
_OTHER_RUNNERS = re.compile(r"(?i)kobold|llama_cpp\.server|whisper|sd-server|vllm|^ollama")
# Settings whose default can be written out, to overrule a macro that gives another value.
_DEFAULT_HAS_A_WORD = ("batch", "micro_batch", "cache_k", "cache_v", "flash_attention")
_POSIX_PIECE = r"""(?:\$\{[^}\n]*\}|"(?:[^"\\]|\\[\s\S])*"|'[^']*'|\\.|\S)+"""
_WINDOWS_PIECE = r"""(?:\\[\\"]|"(?:[^"\\]|\\[\s\S])*"|\S)+"""


class Piece(NamedTuple):
    """One word of a command as it is written. A macro may stand for any number of arguments."""

    written: str
    words: Sequence[str]


class _OldGroup(NamedTuple):
    group: Group
    positions: range  # among the command's words
    is_shared: bool  # it comes from a macro that holds more than this flag


@dataclass
class Edited:
    kept: list[list[str] | None]  # for each piece, None if it stays as written, or else its words
    added: list[Group]


def _own_arguments_start(words: list[str]) -> int:
    call = unwrap(words, {})
    if call.script:
        raise InputError("it starts its program through a shell.")
    name = program_name(call.program)
    is_other = any(
        _OTHER_RUNNERS.search(program_name(word)) for word in (name, *call.arguments[:2])
    )
    has_flags = not flags.BASIC_SPELLINGS.isdisjoint(call.arguments)
    is_ours = is_llama_program(name) or "llama" in name or name.startswith("${") or has_flags
    if name in _SHELLS or (is_other and not is_llama_program(name)) or not is_ours:
        raise InputError(f"it runs {call.program or 'nothing'} rather than llama-server itself.")
    return max(len(words) - len(call.arguments), 0)


def _old_groups(pieces: Sequence[Piece]) -> list[_OldGroup]:
    words = [word for piece in pieces for word in piece.words]
    sizes = [len(piece.words) for piece in pieces for _ in piece.words]
    position, found = _own_arguments_start(words), []
    for whole in flags.group_flags(words[position:]):
        name, equals, value = whole[0].partition("=")
        flag = flags.find(name)
        # Stray words after a known flag's values aren't its own, so they never leave with it.
        length = len(whole) if flag is None else min(len(whole), 1 if equals else 1 + flag.values)
        positions = range(position, position + length)
        group = (name, value) if flag and equals else whole[:length]
        found.append(_OldGroup(group, positions, any(sizes[n] > length for n in positions)))
        position += len(whole)
    return found


def _last_one_counts(family: str, groups: Sequence[Group]) -> bool:
    flag = flags.find(family)
    if flag is None or flag.adds or family in (RULES, "--rpc"):
        return False
    return family != MODEL or all(flags.long_name(group[0]) == MODEL for group in groups)


def _overruling_default(family: str, revision: Revision) -> list[Group]:
    flag = flags.find(family)
    if flag and flag.setting in _DEFAULT_HAS_A_WORD:
        return setting_groups(flag, getattr(revision.plan.settings, flag.setting))
    return []


class _Decision(NamedTuple):
    gone: set[int]  # positions among the command's words
    dropped: list[str]  # the flags that go without a replacement
    added: list[Group]


def _decide(olds: Sequence[_OldGroup], groups: Sequence[Group], revision: Revision) -> _Decision:
    """The plan's flags go last, where they overrule those of a macro that can then stay."""
    settled = revision.settled_files
    wanted = {name: new for name, new in by_family(groups).items() if name not in settled}
    gone: set[int] = set()
    dropped: list[str] = []
    for family, was in by_family([old.group for old in olds]).items():
        if family in settled or not (family in wanted or is_decided_by_plan(was[0][0])):
            continue
        own = [old for old in olds if family_of(old.group[0]) == family]
        new = wanted.get(family, [])
        if not new and any(old.is_shared for old in own):
            new = wanted[family] = _overruling_default(family, revision)
        can_overrule = bool(new) and _last_one_counts(family, [*was, *new])
        counting = was[-1:] if can_overrule else was
        if list(map(meaning, counting)) == list(map(meaning, new)):
            del wanted[family]
            continue
        if not new:
            dropped += [group[0] for group in was]
        gone.update(n for old in own if not (can_overrule and old.is_shared) for n in old.positions)
    return _Decision(gone, dropped, [group for new in wanted.values() for group in new])


def edit_after(
    before: Sequence[Piece], own: Sequence[Piece], groups: Sequence[Group], revision: Revision
) -> Edited:
    """Edit the pieces that follow a part of the command which must stay as it is."""
    pieces = [*before, *own]
    olds = _old_groups(pieces)
    owners = [number for number, piece in enumerate(pieces) for _ in piece.words]
    # A macro that loses a flag is spelled out, and then has no reason to keep overruled ones.
    opened = {owners[position] for position in _decide(olds, groups, revision).gone}
    olds = [o._replace(is_shared=False) if owners[o.positions[0]] in opened else o for o in olds]
    gone, dropped, added = _decide(olds, groups, revision)
    revision.report_dropped(dropped)

    kept: list[list[str] | None] = []
    start = 0
    for piece in pieces:
        staying = [word for n, word in enumerate(piece.words, start) if n not in gone]
        kept.append(None if len(staying) == len(piece.words) else staying)
        start += len(piece.words)
        if kept[-1]:
            revision.losses.append(
                f"{revision.name} now spells out {piece.written}, "
                "less the flags that the plan decides."
            )
    for piece, words in zip(before, kept, strict=False):
        if words is not None:
            raise InputError(f"its {piece.written} holds flags that the plan decides.")
    return Edited(kept[len(before) :], added)


@dataclass(frozen=True)
class CommandText:
    """A command in one string, in the syntax of the config that holds it."""

    text: str
    words_of: Callable[[str], list[str]]
    quote: Callable[[str], str]
    windows: bool = False

    def edit(
        self, groups: Sequence[Group], revision: Revision, before: Sequence[Piece] = ()
    ) -> str:
        """The new text. `before` is the start of the command, where that is written elsewhere."""
        pattern = rf"(?m)^[ \t]*#.*|(?P<piece>{_WINDOWS_PIECE if self.windows else _POSIX_PIECE})"
        matches = [match for match in re.finditer(pattern, self.text) if match["piece"]]
        pieces = [Piece(match[0], self.words_of(match[0])) for match in matches]
        edited = edit_after(before, pieces, groups, revision)
        text = self.text
        # A NUL, which no command can hold, marks what left, so that its spaces can follow it.
        for match, words in reversed(list(zip(matches, edited.kept, strict=True))):
            if words is not None:
                spelled = " ".join(map(self.quote, words)) or "\0"
                text = text[: match.start()] + spelled + text[match.end() :]
        text = re.sub(r"(?m)^[ \t]*\0[\0 \t]*\\?$\n?", "", text)
        text = re.sub(r"(?m)^([ \t]*)\0[\0 \t]*", r"\1", text)
        text = re.sub(r"[ \t]*\0", "", text)
        if text == self.text and not edited.added:
            return text
        added = (" ".join(map(self.quote, group)) for group in edited.added)
        return "\n".join((text.strip().removesuffix(" \\"), *added)).lstrip() + "\n"
