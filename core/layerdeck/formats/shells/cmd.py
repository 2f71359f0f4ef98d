"""Reads cmd's commands and batch files."""

import re

from layerdeck.formats.shells.arithmetic import calculate
from layerdeck.formats.shells.reader import Reader

_VARIABLE = re.compile(r"%%|%\*|%~\w*[0-9]|%[1-9](?![0-9])|%([A-Za-z_]\w*)%|!([A-Za-z_]\w*)!")
_DEFAULT = r'(?i)if (?:not defined (\w+)|"%(\w+)%" *== *"") +(?=set )'
_OPERAND = r'(?:"[^"\n]{0,300}"|[^\s"=]{1,300})'
_CONDITION = (
    rf"(?:/i +)?(?:not +)?(?:(?:exist|defined|errorlevel) +{_OPERAND}"
    rf"|{_OPERAND}(?: *== *| +(?:equ|neq|lss|leq|gtr|geq) +){_OPERAND}) +"
)
_ARGUMENT_PIECE = re.compile(r'(?P<backslashes>\\*)(?P<quotes>"+)|\\+|\s+|[^\\"\s]+')


def split_windows(line: str) -> list[str]:
    """Cut a command line as the C runtime of Windows does."""
    # mslex does the same, but in quadratic time: a pasted run of backslashes stalls it for minutes.
    words: list[list[str]] = []
    quoted = in_word = False
    for found in _ARGUMENT_PIECE.finditer(line):
        if found[0].isspace() and not quoted:
            in_word = False
            continue
        if not in_word:
            words.append([])
            in_word = True
        pieces = words[-1]
        if not found["quotes"]:
            pieces.append(found[0])
            continue
        backslashes, quotes = len(found["backslashes"]), len(found["quotes"])
        pieces.append("\\" * (backslashes // 2))
        if backslashes % 2:  # The odd backslash makes the first quote a plain character.
            pieces.append('"')
            quotes -= 1
        while quotes:
            if quoted and quotes >= 2:  # Inside quotes, two stand for one.
                pieces.append('"')
                quotes -= 2
            else:
                quoted = not quoted
                quotes -= 1
    return ["".join(pieces) for pieces in words]


class CmdReader(Reader):
    continuation = "^"
    comment = r"(?:::|#[ \t])[^\n]*"
    separator = r"&&|\|\||[&|]"
    ignores_case = True
    # A pasted fragment with !NAME! comes from a script that switched delayed expansion on.
    _delayed = True
    _after_label = False

    def _follow_brackets(self) -> None:
        if self.take(rf"(?i)\) *else +(?:if +{_CONDITION})?\(\s*"):
            self.next_branch()
        elif self.take(r"\)[ \t]*"):
            self.close_block()
        while found := self.take(rf"(?i)(?:if +{_CONDITION}|(for) [^\n]{{0,300}}? do +)\(\s*"):
            self.open_block(is_loop=bool(found[1]))

    def statement(self) -> list[str]:
        self.take("@")
        self._follow_brackets()
        if self.peek(_DEFAULT) or not self.take(rf"(?i)if +{_CONDITION}"):
            return self._simple_statement()
        self.open_block()
        words = self._simple_statement()
        self.close_block()
        return words

    def _simple_statement(self) -> list[str]:
        self._after_label = self._after_label or bool(self.peek(r":\w"))
        if self.take(r"(?i)(?:rem|echo|title)\b[^\n]*|:[^\n]*"):
            return []
        if found := self.take(r'(?i)set +/p +"?(\w+) *=[^\n]*'):
            self.assign(found[1], [self.computed(f"%{found[1]}%", "the script asks for it")])
            return []
        if found := self.take(r"(?i)setlocal\b[^\n]*"):
            self._delayed = "enabledelayed" in found[0].lower()
            return []
        default = self.take(_DEFAULT)
        if found := self.take(r'(?i)set +(?P<sum>/a +)?(?P<quote>"?)(?P<name>\w+) *='):
            value = self._value(quoted=bool(found["quote"]))
            tested = default and (default[1] or default[2])
            if not tested or self.holds_only_an_argument(tested) or not self.scalar(tested):
                if found["sum"]:
                    value = calculate(value, self.scalar) or value
                if self._after_label and self.lookup(found["name"]) not in (None, [value]):
                    self.mended(f"{found['name']} depends on a goto. Took its last value, {value}.")
                    self.current.guesses.add(((), f"{found['name']} depends on a goto"))
                self.assign(found["name"], [value])
                self.export(found["name"])
            return []
        self.take(r'(?i)start +(?:"[^"\n]*" +)?(?:/\w+ +)*')
        return self.words()

    def _value(self, quoted: bool) -> str:
        found = self.take(r"[^\n]*" if quoted else r'(?:"[^"\n]*"|\^\r?\n|\^.|[^\n&])*')
        text = found[0].rstrip() if found else ""
        if quoted:
            return self._expand(re.sub(r'"[ \t]*(?:&.*)?\Z', "", text, count=1))
        return self._expand(_without_carets(text))

    def _expand(self, text: str) -> str:
        return _VARIABLE.sub(self._variable, text)

    def _variable(self, found: re.Match[str]) -> str:
        if found[0] in ("%%", "%*"):
            return "%" if found[0] == "%%" else ""
        if found[2] and not self._delayed:
            return found[0]
        values = self.lookup(found[1] or found[2] or found[0])
        return self.unresolved(found[0]) if values is None else " ".join(values)

    def word(self, before: list[str]) -> list[str]:
        if (text := self.curly_quoted() or self.half_curly_quoted()) is not None:
            return [self._expand(text)]
        if found := self.take(r"'([^'\n]*)'(?=\s|\Z)"):
            self.mended("Read single quotes as quotes; cmd would pass them on to the program.")
            return [self._expand(found[1])]
        found = self.take(r'(?:"[^"\n]*"|\^\S|\([^\s()"]*\)|[^\s"^&|<>])+')
        if self.take('"'):
            return [self.unclosed('"')]
        return split_windows(self._expand(_without_carets(found[0]))) if found else []


def _without_carets(text: str) -> str:
    return re.sub(r'("[^"\n]*")|\^(?:\r?\n|(.))', lambda found: found[1] or found[2] or "", text)
