"""Finds lists of arguments wherever they stand: Kubernetes, Nix, a Dockerfile or a program.

It knows no such format. It knows the two ways to write a list: in brackets, or an item to a line.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from layerdeck.formats.commands.wrappers import TELLING_SPELLINGS, is_known_program
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.repairs import mended
from layerdeck.formats.llamacpp.variables import is_engine_variable
from layerdeck.formats.shells.command import Command
from layerdeck.formats.shells.reader import MOST_CHARACTERS

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\n]|'')*+'"""
_BRACKETED = re.compile(rf"""(\w{{0,40}}+)[ \t"':=(]{{0,8}}\[((?:{_QUOTED}|[^\[\]"'])*+)\]""")
_ITEM = re.compile(
    rf"(?:#|//)[^\n]*|(?P<quoted>{_QUOTED})|(?P<bare>(?:{_QUOTED}|\([^()]*+\)|[^\s,\\])++)"
)
_LINE_BY_LINE = re.compile(r"(?m)^([ \t]*+)(?:- +)?([\w.-]{1,40}):[ \t]*\n(?=[ \t]*- )")
_BLOCK_START = r"[|>][+-]?"
_FILLED_IN_LATER = re.compile(r"\{\{.{0,200}?\}\}|\$\{[^{}]{0,200}\}|\$\(\w{1,80}\)")
_VALUE = rf"""({_QUOTED}|[^\s;,"']{{1,1000}})"""
_SETTING = re.compile(
    rf"""\b([A-Z]\w{{3,80}}|model)["']?(?:\s++value:|[ \t]*+[=:]|[ \t]++(?=[\w/"]))[ \t]*{_VALUE}"""
)
_ADDED = re.compile(r"\s*+\+\+?\s*+([^;\n]{1,80})")
_PROGRAM_KEYS, _ARGUMENT_KEYS = ("command", "entrypoint"), ("args", "cmd")
_MOST_LISTS = 500


@dataclass
class _List:
    key: str  # the word before it, in lower case
    start: int
    end: int
    command: Command = field(default_factory=Command)

    def add(self, text: str) -> None:
        for source in _FILLED_IN_LATER.findall(text) if "\n" not in text else ():
            self._note_computed(source)
        flag, space, value = text.partition(" ")
        if space and flags.find(flag):
            mended(self.command.repairs, f"Read the item {text:.80} as a flag and its value.")
            self.command.words += (flag, value.strip())
        else:
            self.command.words.append(text)

    def add_expression(self, source: str) -> None:
        self._note_computed(source)
        self.command.words.append(source)

    def _note_computed(self, source: str) -> None:
        self.command.note_unresolved(source, "expressions are not worked out")
        self.command.computed.add(source)

    def join(self, other: "_List") -> None:
        self.command.words += other.command.words
        self.command.repairs += other.command.repairs
        self.command.inherit_unknowns(other.command)
        self.key, self.start, self.end = "", min(self.start, other.start), max(self.end, other.end)


def _unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text):
        return text
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    return re.sub(r"""\\([\\"/])""", r"\1", text[1:-1])


def _bracketed(text: str) -> Iterator[_List]:
    for found in _BRACKETED.finditer(text):
        items = [item for item in _ITEM.finditer(found[2]) if item.lastgroup]
        bare = [item["bare"] for item in items if item["bare"]]
        if {"=", "==", "!=", "-z", "-n", "-f"}.intersection(bare[:2]):
            continue  # That is a test in a shell script.
        # YAML needs no quotes. Where flags have them, a word without is some variable or call.
        is_yaml = any(map(flags.is_flag, bare)) or len(bare) == len(items)
        listed = _List(found[1].lower(), found.start(), found.end())
        for item in items:
            if item["quoted"] or is_yaml or re.fullmatch(r"-?[0-9.]+", item[0]):
                listed.add(_unquoted(item[0]))
            else:
                listed.add_expression(item[0])
        yield listed


def _block_text(style: str, body: str) -> str:
    text = textwrap.dedent(body)
    return text if style.startswith("|") else " ".join(text.split("\n"))


def _line_by_line(text: str) -> Iterator[_List]:
    for found in _LINE_BY_LINE.finditer(text):
        listed = _List(found[2].lower(), found.start(), found.end())
        margin = re.compile(r"[ \t]*").match(text, found.end())
        assert margin  # It matches anywhere.
        item = re.compile(rf"\n*{margin[0]}- +(.*)\n?((?:(?:{margin[0]}[ \t].*)?\n)*+)")
        while line := item.match(text, listed.end):
            if re.match(r"[\w.-]+:(?:\s|$)", line[1]):
                break  # These are records, such as containers, and no arguments.
            if re.fullmatch(_BLOCK_START, line[1].strip()):
                listed.add(_block_text(line[1], line[2]))
            else:
                value = re.match(rf"{_QUOTED}|.*?(?=\s#|$)", line[1])
                listed.add(_unquoted(value[0].strip() if value else ""))
            listed.end = line.end()
        if listed.command.words:
            yield listed


def _joined(text: str, lists: list[_List]) -> list[_List]:
    """A program's list and that of its arguments are one command, as are lists that are added."""
    joined: list[_List] = []
    for listed in lists:
        last = joined[-1] if joined else _List("", 0, 0)
        gap = text[last.end : listed.start] + listed.key
        if last.key in _PROGRAM_KEYS and listed.key in _ARGUMENT_KEYS:
            last.join(listed)
        elif last.key in _ARGUMENT_KEYS and listed.key in _PROGRAM_KEYS:
            listed.join(last)
            joined[-1] = listed
        elif joined and (added := re.fullmatch(r"\s*\+\+?\s*([^;\n]{0,200})", gap)):
            if added[1].strip():
                names = ", ".join(filter(flags.is_flag, listed.command.words))
                last.command.repairs.append(f"Took {names:.80}, which depends on a condition.")
            last.join(listed)
        else:
            joined.append(listed)
    return joined


def _is_for_a_model(words: list[str]) -> bool:
    """One short flag says little: `sh -c` and `python -m` have them too."""
    parts = [part.partition("=")[0] for word in words for part in word.split()]
    telling = TELLING_SPELLINGS.intersection(parts)
    names_ours = any(is_known_program(part) or part.endswith(".gguf") for part in parts)
    return len(parts) > 1 and bool(telling) and (names_ours or any(len(t) > 2 for t in telling))


def _add_settings(text: str, lists: list[_List]) -> None:
    """Variables and a `model` key belong to the nearest list."""
    for found in _SETTING.finditer(text):
        name, value, at = found[1], _unquoted(found[2]), found.start()
        is_model = name == "model" and value.endswith(".gguf")
        if not is_model and not is_engine_variable(name):
            continue
        nearest = min(lists, key=lambda listed: max(listed.start - at, at - listed.end))
        if nearest.start <= at < nearest.end:
            continue
        name = "LLAMA_ARG_MODEL" if is_model else name
        nearest.command.env[name] = value
        nearest.command.unresolved.update(_FILLED_IN_LATER.findall(value))
        if len(lists) > 1:
            nearest.command.guesses.add(((name,), "it may belong to another command"))


def listed_commands(text: str) -> list[Command]:
    if len(text) > MOST_CHARACTERS:
        return []
    text = re.sub(r"(?m)^[ \t]*(?:#|//).*\n?", "", text.replace("\r\n", "\n")) + "\n"
    found = sorted((*_bracketed(text), *_line_by_line(text)), key=lambda listed: listed.start)
    lists = [listed for listed in _joined(text, found) if _is_for_a_model(listed.command.words)]
    if lists:
        _add_settings(text, lists[:_MOST_LISTS])
    has_other_variables = re.search(r"\b(?:envFrom|valueFrom|[Ee]nvironmentFile)\b", text)
    for listed in lists:
        if has_other_variables:
            listed.command.repairs.append("Variables that come from elsewhere were not read.")
        if added := _ADDED.match(text, listed.end):
            listed.add_expression(added[1])
    return [listed.command for listed in lists]


def embedded_files(text: str) -> Iterator[str]:
    """The texts that YAML holds as blocks, as a ConfigMap holds a config."""
    block = rf"(?m)^( *+)[^\s#][^\n]{{0,200}}: +({_BLOCK_START})[ \t]*\n((?:(?:\1 .*)?\n)*+)"
    for found in re.finditer(block, text[:MOST_CHARACTERS].replace("\r\n", "\n") + "\n"):
        yield _block_text(found[2], found[3])
