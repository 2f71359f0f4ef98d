"""What reading bash, PowerShell and cmd has in common: lines, variables and pasting damage."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.repairs import Harmless, unread_file
from layerdeck.formats.llamacpp.variables import is_engine_variable
from layerdeck.formats.shells.branches import Block
from layerdeck.formats.shells.command import Command

MOST_CHARACTERS = 300_000
_MOST_EXPANDED = 2_000_000
_MOST_STATEMENTS = 2000
_MOST_PEEKS = 500_000  # A word takes about twenty.
MOST_WORDS = 10_000
_MOST_VARIABLES = 1000
_DEEPEST = 20
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_LONG_DASHES = "\u2013\u2014"
CURLY_DOUBLE = "\u201c\u201d\u201e\u2033"
CURLY_SINGLE = "\u2018\u2019\u201a\u201b"
_PROMPT = (
    r"(?:>+[ \t]?){0,5}[ \t]*(?:\([\w.-]{1,40}\) )?"
    r"(?:PS [^>\n]{0,200}>|[A-Za-z]:\\[^>\n\"]{0,200}>|"
    r"\[?[\w.-]{1,40}@[\w.-]{1,60}[: ][^\n$#%]{0,200}[$#%] |[$%\u276f] )?"
)
_FLAG_AHEAD = re.compile(rf"(?:[\s>]|#[^\n]*\n){{0,500}}+[-{_DASHES}]{{1,2}}[A-Za-z]")
_NEEDS_VALUE = {
    name
    for flag in flags.TABLE
    if flag.is_basic and flag.values and not flag.optional
    for name in flag.names
}
# Python's and oneAPI's scripts are known to set nothing that takes memory.
_INCLUDE = re.compile(
    r"(?i)\s*(?:then +|else +)?(?:source|\.|call) +(?!.*(?:activate|setvars|\.exe))(\S*[./$]\S*)"
)
PRINTERS = ("echo", "printf", "rem", "title", "write-host", "write-output")
_compiled = lru_cache(512)(re.compile)  # Finding a pattern here takes a third of re's own time.


class Reader(ABC):
    """Cuts a script into commands, in one pass."""

    continuation: str
    separator: str
    comment = r"#[^\n]*"
    ignores_case = False

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"The text is over {MOST_CHARACTERS} characters; paste the command.")
        self.text = text
        self.position = 0
        self.current = Command()
        self.settings = Command()  # the variables that a program started now would get
        self._variables: dict[str, Command] = {}
        self._used: set[str] = set()
        self._blocks: list[Block] = []
        self._expanded = 0
        self._peeks = 0
        self._depth = 0

    @abstractmethod
    def statement(self) -> list[str]:
        """Read one statement, and return its words if it starts a program."""

    @abstractmethod
    def word(self, before: list[str]) -> list[str]:
        """Read one word, which may expand to none or several."""

    def commands(self) -> Iterator[Command]:
        for _ in range(_MOST_STATEMENTS):
            if self.position >= len(self.text):
                return
            self.current = Command()
            start = self.position
            self._skip_prompt()
            self.take(r"[^\S\n]+")
            self.current.words = self.statement()
            if self.current.words:
                self.current.env = self.settings.env | self.current.env
                self.current.repairs += self.settings.repairs
                self.current.inherit_unknowns(self.settings)
                self.spend(len(self.current.env) + len(self.current.repairs))
                yield self.current
            if included := _INCLUDE.match(self.text[start : self.position][:300]):
                self.settings.repairs.append(unread_file(included[1]))
            self.take(rf"(?:{self.separator})|\n\s*")
            self.position = max(self.position, start + 1)
        raise InputError(f"The text has over {_MOST_STATEMENTS} lines; paste the command alone.")

    def peek(self, pattern: str) -> re.Match[str] | None:
        """Match at the current position. `take` does the same and moves past the match."""
        self._peeks += 1
        if self._peeks > _MOST_PEEKS:
            raise InputError("The text has too many words and signs; paste the command alone.")
        return _compiled(pattern).match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.position = found.end()
        return found

    def note(self, repair: str) -> None:
        if repair not in self.current.repairs[-50:]:
            self.current.repairs.append(repair)

    def mended(self, repair: str) -> None:
        self.note(Harmless(repair))

    def spend(self, size: int) -> None:
        """Count work against a limit, so that no text can keep the reader busy for long."""
        self._expanded += size
        if self._expanded > _MOST_EXPANDED:
            raise InputError("The text's variables expand to more than any command can hold.")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise InputError("The text nests its brackets too deeply.")
        yield
        self._depth -= 1

    def _key(self, name: str) -> str:
        return name.upper() if self.ignores_case else name

    def assign(self, name: str, values: list[str], append: bool = False) -> None:
        """What was mended in a value is reported where the variable is used."""
        values = [*(self.lookup(name) or []), *values] if append else values
        made = self.current
        self._variables[self._key(name)] = Command(
            words=values,
            repairs=list(made.repairs),
            unresolved=set(made.unresolved),
            computed=set(made.computed),
            guesses=set(made.guesses),
            fault=made.fault,
        )
        self._used.discard(self._key(name))
        if len(self._variables) > _MOST_VARIABLES:
            raise InputError(f"The text sets more than {_MOST_VARIABLES} variables.")

    @property
    def unused_variables(self) -> dict[str, Command]:
        return {name: value for name, value in self._variables.items() if name not in self._used}

    def open_block(self, is_loop: bool = False) -> None:
        self.spend(len(self._variables) + 1)
        self._blocks.append(Block(is_loop, dict(self._variables), dict(self.settings.env)))

    def next_branch(self) -> None:
        """Each branch starts from the variables as they were before the block."""
        if self._blocks:
            block = self._blocks[-1]
            self.spend(len(self._variables))
            block.end_branch(self._variables, self.settings.env)
            self._variables, self.settings.env = dict(block.variables), dict(block.env)

    def close_block(self) -> None:
        self.next_branch()
        if self._blocks:
            block = self._blocks.pop()
            self._variables = block.settled()
            for name in sorted(block.exported):
                self.export(name)

    def export(self, name: str) -> None:
        if is_engine_variable(self._key(name)) and (values := self.lookup(name)) is not None:
            self.settings.env[self._key(name)] = " ".join(values)
            self.settings.repairs = list(
                dict.fromkeys(self.settings.repairs + self.current.repairs)
            )
            self.settings.inherit_unknowns(self.current)
            self.spend(len(self.settings.repairs))

    def lookup(self, name: str) -> list[str] | None:
        variable = self._variables.get(self._key(name))
        if variable is None:
            return None
        self.spend(sum(len(text) + 1 for text in variable.words + variable.repairs))
        self.spend(len(variable.guesses))
        for repair in variable.repairs:
            self.note(repair)
        self.current.inherit_unknowns(variable)
        self._used.add(self._key(name))
        self.current.fault = self.current.fault or variable.fault
        return list(variable.words)

    def holds_only_an_argument(self, name: str) -> bool:
        return self._variables.get(self._key(name), Command()).is_argument

    def scalar(self, name: str) -> str:
        return " ".join(self.lookup(name) or [])

    def unresolved(self, source: str, why: str = "the text doesn't set it") -> str:
        self.current.note_unresolved(source, why)
        return source

    def computed(self, source: str, why: str = "commands are never run") -> str:
        self.current.computed.add(source)
        return self.unresolved(source, why)

    def split_fields(self, value: str) -> list[str]:
        """Cut an expansion at its spaces, but never inside text that stands for one value."""
        wholes = sorted((s for s in self.current.unresolved if s in value), key=len, reverse=True)
        self.spend(len(value) * len(wholes))
        fields = [""]
        for piece in re.findall("|".join((*map(re.escape, wholes), r"\s+", r"(?s:.)")), value):
            if piece.isspace():
                fields.append("")
            else:
                fields[-1] += piece
        return fields

    def unclosed(self, opener: str) -> str:
        """Give up on the rest of the line."""
        self.current.fault = f"The command has a {opener} that is never closed."
        self.spend(len(self.text) // 100)  # Each search for a closing mark reads to the end.
        rest = self.take(r"[^\n]*")
        return rest[0] if rest else ""

    def bracketed(self, opener: str = "(", closer: str = ")") -> str:
        """The text up to the partner of a bracket that was just taken."""
        depth, start = 1, self.position
        for found in re.compile(f"[{re.escape(opener + closer)}]").finditer(self.text, start):
            depth += 1 if found[0] == opener else -1
            if not depth:
                self.position = found.end()
                return self.text[start : found.start()]
        self.spend(len(self.text))
        return self.unclosed(opener)

    def curly_quoted(self) -> str | None:
        """Text in the quotes that blogs put in place of straight ones."""
        for curly, straight in ((CURLY_DOUBLE, '"'), (CURLY_SINGLE, "'")):
            if found := self.take(f"[{curly}]([^{curly}{straight}\n]*)[{curly}{straight}]"):
                self.mended("Read curly quotes as straight ones.")
                return found[1]
        return None

    def half_curly_quoted(self) -> str | None:
        if found := self.take(rf'"([^"\s{CURLY_DOUBLE}]*)[{CURLY_DOUBLE}](?=\s|$)(?![^"\n]*")'):
            self.mended("Read curly quotes as straight ones.")
        return found[1] if found else None

    def _skip_prompt(self) -> None:
        at_line_start = not self.position or self.text[self.position - 1].isspace()
        if at_line_start and (found := self.take(_PROMPT)) and found[0].strip():
            self.mended("Removed the prompt or quotation mark at the start of a line.")

    def _takes_continuation(self) -> bool:
        mark = re.escape(self.continuation)
        if found := self.take(rf"{mark}(\r?)(?:\n|\Z)"):
            if found[1] and self.continuation == "\\":
                self.mended("Read past the Windows line ends, at which bash would stop.")
            self._skip_prompt()
        elif self.take(rf"{mark}[^\S\n]+(?:#[^\n]*)?(?:\n|\Z)"):
            self.mended(
                f"Joined the lines although a comment or space follows the {self.continuation}; "
                "a real shell ends the command there."
            )
            self._skip_prompt()
        elif self.take(rf"{mark}[^\S\n]+(?=--?[A-Za-z])"):
            self.mended(f"Dropped a {self.continuation} left over from a line break.")
        else:
            return False
        return True

    def _joins_next_line(self, words: list[str]) -> bool:
        """Whether the next line is the rest of this command, though nothing says so."""
        if not words or words[0].lower() in PRINTERS:
            return False
        wants_value = words[-1] in _NEEDS_VALUE and self.peek(r"\n[^\S\n]*\S+[^\S\n]*(?:\n|\Z)")
        if wants_value or _FLAG_AHEAD.match(self.text, self.position):
            self.take(r"(?:\s|#[^\n]*\n)+")
            self.mended(f"Joined lines that had no {self.continuation} between them.")
            self._skip_prompt()
            return True
        return False

    def _mended_flag(self) -> str | None:
        found = self.take(rf"(?!--?[A-Za-z])([-{_DASHES}]{{1,2}})([A-Za-z][\w{_DASHES}-]*)")
        if not found:
            return None
        name = re.sub(f"[{_DASHES}]", "-", found[2])
        known = [dashes + name for dashes in ("-", "--") if flags.find(dashes + name)]
        long = len(found[1]) > 1 or (found[1] in _LONG_DASHES and len(name) > 3)
        if known:
            flag = known[0]
        elif long:
            flag = f"--{name}"
        else:
            flag = f"-{name}"
        self.mended(f"Read {found[0]} as {flag}: its dash was typographic.")
        self.take("=")
        return flag

    def _add_word(self, words: list[str]) -> None:
        """A guess that is made in the value of a flag concerns that flag alone."""
        earlier, self.current.guesses = self.current.guesses, set()
        added = [flag] if (flag := self._mended_flag()) else self.word(words)
        before = flags.find(words[-1]) if words else None
        here = (words[-1], *added) if before and before.values and len(added) == 1 else ()
        earlier |= {(place or here, why) for place, why in self.current.guesses}
        self.current.guesses = earlier
        words += added

    def words(self, closer: str = "") -> list[str]:
        """Up to the end of the command, or over any number of lines up to a closing bracket."""
        words: list[str] = []
        while self.position < len(self.text):
            if self.take(rf"[^\S\n]+|[\u200b\ufeff]|{self.comment}") or self._takes_continuation():
                continue
            if closer and self.take(re.escape(closer)):
                return words
            if closer and self.take(r"[\n;,]"):
                continue
            if self.peek(r"\n") and self._joins_next_line(words):
                continue
            if hint := self.take(r"<[A-Za-z][\w ./-]{0,60}>[\w./-]*"):
                words.append(self.unresolved(hint[0], "it is a placeholder"))
            elif self.take(r"[0-9&*]?(?:>>?|<)(?:&[0-9-]|[ \t]*(?:\"[^\"\n]*\"|[^\s;|&]*))"):
                pass  # A redirection is no argument of the program.
            elif self.peek(rf"\n|{self.separator}") and not closer:
                break
            else:
                start = self.position
                self._add_word(words)
                self.position = max(self.position, start + 1)
            if len(words) > MOST_WORDS:
                raise InputError(f"A command has more than {MOST_WORDS} arguments.")
        if closer:
            self.unclosed("(")
        return words
