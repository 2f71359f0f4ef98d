"""Reads bash and its relatives.

shlex can't do this: it expands no variables, keeps a continued line's break as a word, and cuts a
word at a # inside it.
"""

import codecs
import re

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.flags import RULE_FLAGS
from layerdeck.formats.llamacpp.variables import is_engine_variable
from layerdeck.formats.shells.arithmetic import calculate
from layerdeck.formats.shells.reader import CURLY_DOUBLE, CURLY_SINGLE, Reader

_NAME = r"[A-Za-z_]\w*"
_KEYWORD = r"(?:(if|elif|else|fi|case|esac|for|while|until|done)|then|do|!|\{)(?=[\s;]|\Z)[ \t]*"
_GROUP_START = r"(?:\(|[\w-]+ ?\(\) *\{)[ \t]+"
_CASE_LABEL = r"\(?[^\s()=|]{1,80}(?: *\| *[^\s()|]{1,80}){0,20}\)\s*"
# The last two are a Dockerfile's.
_DECLARATION = r"(export|declare|local|readonly|typeset|ARG|ENV)((?:[ \t]+-\w+)*)[ \t]+"
_TESTS = ("[", "[[", "test", "]", "]]")
_WORD_END = r"[\s;&|<>]|\Z|\\[^\S\n]*(?:\n|\Z)(?!\w)|\\[ \t]+[#-]"
_PLAIN = rf"[^\s;&|<>()\\'\"$`{CURLY_DOUBLE}{CURLY_SINGLE}]+"
_WINDOWS_PATH = r"(?:[A-Za-z]:|\.\.?)\\\w[^\s'\"=]*(?=\s|\Z)"
# No rule starts with a closing bracket, and each of a run of them would have the rest searched.
_BARE_RULES = r"(?!\))[^\s'\"=]*=[^\s'\";&]*[^\s'\";&\\)]"
# Model cards keep one rule per line in a variable, and join them with this pipeline.
_JOINED_LINES = r"\s*echo \"\$\{?(\w+)\}?\"\s*\|\s*grep -v '\^#'\s*\|[\s\\]*sed -Ez 's:\\n\+:,:g"


class PosixReader(Reader):
    continuation = "\\"
    separator = r"&&|\|\||[;|]|&(?!>)"
    _open_cases = 0
    _is_conditional = False  # the statement follows a test and its && or ||
    _arguments: tuple[str, ...] = ()

    def give_arguments(self, arguments: list[str]) -> None:
        """Without this, the script is read as if it was started with none."""
        self._arguments = tuple(arguments)
        for number, argument in enumerate(arguments[:9], 1):
            self.assign(str(number), [argument])
            self.lookup(str(number))  # Otherwise it would count as flags that no command uses.

    def _follow_keywords(self) -> None:
        if self._open_cases and self.take(_CASE_LABEL):
            self.next_branch()
        while found := self.take(f"{_KEYWORD}|{_GROUP_START}"):
            match found[1]:
                case "if":
                    self.open_block()
                case "case":
                    self.open_block()
                    self._open_cases += 1
                    self.take(r"[^\n]{0,200}? in\b")
                case "for" | "while" | "until":
                    self.open_block(is_loop=True)
                case "elif" | "else":
                    self.next_branch()
                case "fi" | "done" | "esac":
                    self.close_block()
                    if found[1] == "esac":
                        self._open_cases = max(self._open_cases - 1, 0)

    def statement(self) -> list[str]:
        self._follow_keywords()
        if self._is_conditional:
            self.open_block()
        words = self._simple_statement()
        if self._is_conditional:
            self.close_block()
        is_test = bool(words) and (words[0] in _TESTS or words[-1] in _TESTS)
        self._is_conditional = is_test and bool(self.peek(r"&&|\|\|"))
        return words

    def _simple_statement(self) -> list[str]:
        declared = self.take(_DECLARATION)
        assigned = self._assignments()
        words = self.words()
        if words and not declared:
            self.current.env = {name: self.scalar(name) for name in assigned}
            return words
        exports = declared and (declared[1] in ("export", "ENV") or "x" in declared[2])
        for name in assigned + words:
            if exports or name in self.settings.env:
                self.export(name)
            elif is_engine_variable(name):
                self.mended("Applied the variables on lines of their own, though not exported.")
                self.export(name)
        return []

    def _assignments(self) -> list[str]:
        names = []
        while found := self.take(rf"({_NAME})(\+?)="):
            name, append = found[1], bool(found[2])
            if self.take(r"\("):
                self.assign(name, self.words(")"), append)
            else:
                start = self.scalar(name) if append else ""
                self.assign(name, [start + " ".join(self._word(split=False))])
            names.append(name)
            self.take(r"(?:[ \t]|\\\r?\n)+")
        return names

    def word(self, before: list[str]) -> list[str]:
        if path := self.take(_WINDOWS_PATH):
            return [path[0]]
        if not any(word.startswith("-") for word in before[:50]) and (
            prose := self.take(r"[A-Za-z]+'(?:s|t|m|d|re|ve|ll)\b(?!')")
        ):
            return [prose[0]]
        is_rule = bool(before and before[-1] in RULE_FLAGS)
        bare = self.peek(_BARE_RULES) if is_rule else None
        if not bare or re.search(rf"[{CURLY_DOUBLE}{CURLY_SINGLE}`]|\$[\w({{]", bare[0]):
            return self._word()
        if re.search(r"(?<!\\)[(|]", bare[0]):
            self.mended(f"Read {bare[0][:80]} as if quoted; a shell stops at its ( or |.")
            self.position = bare.end()
            return [bare[0]]
        words = self._word()
        if "\\" in bare[0]:
            self.mended(
                f"The pattern {bare[0]} has no quotes, so the shell removes its backslashes and "
                f"llama.cpp gets {' '.join(words)}, which may match more."
            )
        return words

    def _word(self, split: bool = True) -> list[str]:
        if array := self.take(rf'("?)\$\{{({_NAME})\[@\]\}}\1(?=[\s;)]|\Z)'):
            values = self.lookup(array[2])
            return [self.unresolved(array[0].strip('"'))] if values is None else values
        if self.take(r'("?)\$(?:[@*]|\{[@*]\})\1'):
            return list(self._arguments)
        fields, quoted, depth = [""], False, 0
        while not self.peek(_WORD_END) and (depth or not self.peek(r"\)")):
            if (text := self._quoted()) is not None:
                fields[-1] += text
                quoted = True
            elif self.peek(r"[$`]"):
                value = self._expansion()
                first, *rest = self.split_fields(value) if split else [value]
                fields[-1] += first
                fields += rest
            elif escaped := self.take(r"(?s)\\(?:\r?\n|(.))"):
                fields[-1] += escaped[1] or ""
            elif plain := self.take(f"{_PLAIN}|."):
                if plain[0] == "(":
                    depth += 1
                elif plain[0] == ")":
                    depth -= 1
                fields[-1] += plain[0]
        return [text for text in fields if text] or ([""] if quoted else [])

    def _quoted(self) -> str | None:
        if found := self.take(r"'([^']*)'"):
            return found[1]
        if found := self.take(r"(?s)\$'((?:[^'\\]|\\.)*)'"):
            return re.sub(r"\\(?:[ntr\\'\"]|x[0-7][0-9a-fA-F])", _unescape, found[1])
        if self.take("'"):
            return self.unclosed("'")
        if (text := self.curly_quoted() or self.half_curly_quoted()) is not None:
            return text
        if not self.take('"'):
            return None
        if not self.peek(r'(?s)(?:[^"\\]|\\.)*"'):
            return self.unclosed('"')
        return self._interpolated('"')

    def _interpolated(self, closer: str) -> str:
        parts = []
        while not self.take(rf"{closer}|\Z"):
            if escaped := self.take(r'\\(?:\r?\n|([$`"\\]))'):
                parts.append(escaped[1] or "")
            elif self.peek(r"[$`]"):
                parts.append(self._expansion())
            elif plain := self.take(r'[^"$`\\}]+|.'):
                parts.append(plain[0] if plain[0] != '"' else "")
        return "".join(parts)

    def _expansion(self) -> str:
        start = self.position
        if self.take(r"\$\("):
            return self._substitution(self.bracketed())
        if self.take(r"`#[^`]*`"):
            return ""
        if found := self.take(r"`[^`\n]+`"):
            return self.computed(found[0])
        if found := self.take(r"\$\{(\w+)(:?)([-=])"):
            values = None if self.holds_only_an_argument(found[1]) else self.lookup(found[1])
            with self.nested():
                default = self._interpolated(r"\}")
            if values is not None and (any(values) or not found[2]):
                return " ".join(values)
            if found[3] == "=":
                self.assign(found[1], [default])
            return default
        if found := self.take(rf"\$({_NAME}|[0-9])|\$\{{(\w+)(?:\[[@*]\]|:?\?[^}}\n]*)?\}}"):
            name = found[1] or found[2]
            if (values := self.lookup(name)) is not None:
                return " ".join(values)
            return "~" if name == "HOME" else self.unresolved(found[0])
        if self.take(r"\$\{"):
            self.bracketed("{", "}")
            return self.computed(self.text[start : self.position], "this form is not worked out")
        self.position += 1
        return self.text[start]

    def _substitution(self, inner: str) -> str:
        if inner.startswith("(") and (number := calculate(inner, self.scalar)):
            return number
        if (joined := re.match(_JOINED_LINES, inner)) and (text := self.scalar(joined[1])):
            return ",".join(line for line in text.splitlines() if line and line[0] != "#")
        why = "it is no plain sum" if inner.startswith("(") else "commands are never run"
        return self.computed(f"$({inner})", why)


class BareReader(PosixReader):
    """Flags with no program, as a fitter prints them or a launcher's field holds them."""

    def word(self, before: list[str]) -> list[str]:
        plain = self.take(rf"[^\s'\"$`{CURLY_DOUBLE}{CURLY_SINGLE}]*[^\s'\"\\](?=\\?(?:\s|\Z))")
        return [plain[0]] if plain else super().word(before)


def _unescape(found: re.Match[str]) -> str:
    return codecs.decode(found[0], "unicode_escape")


def split_posix(text: str, repairs: list[str]) -> list[str]:
    """The words of one command, which may run over several lines."""
    reader = PosixReader(text)
    words: list[str] = []
    while reader.position < len(text):
        words += reader.words()
        if not reader.take(r"\n") and reader.take(r"(?s).+"):
            reader.note("Left out what follows the first command.")
    if reader.current.fault:
        raise InputError(reader.current.fault)
    repairs += reader.current.repairs
    return words
