"""Reads PowerShell."""

import re

from layerdeck.formats.llamacpp.flags import RULE_FLAGS
from layerdeck.formats.shells.arithmetic import calculate
from layerdeck.formats.shells.cmd import split_windows
from layerdeck.formats.shells.reader import CURLY_DOUBLE, CURLY_SINGLE, Reader

_SINGLE = f"['{CURLY_SINGLE}]"
_DOUBLE = f'["{CURLY_DOUBLE}]'
_VARIABLE = r"\$(?:\{([^}\n]{1,100})\}|((?:[Ee][Nn][Vv]:)?\w+))"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_BLOCK_START = r"(?i)(if|switch|foreach|for|while)\s*\([^{\n]{0,300}\s*\{\s*"
_START_SWITCHES = ("-nonewwindow", "-wait", "-passthru")


class PowerShellReader(Reader):
    continuation = "`"
    comment = r"(?s:<#.*?(?:#>|\Z))|#[^\n]*"
    separator = r"&&|\|\||[;|{}]"
    ignores_case = True
    _in_list = False

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._braces: list[bool] = []  # for each that is open, whether it is a branch or a loop

    def _follow_braces(self) -> None:
        """The brace that ended the last statement has been taken as its separator."""
        last = self.text[max(self.position - 80, 0) : self.position].rstrip(" \t")[-1:]
        if last == "}" and self._braces and self._braces.pop():
            if self.take(r"(?i)\s*else(?:if\s*\([^{\n]*)?\s*\{\s*"):
                self.next_branch()
                self._braces.append(True)
            else:
                self.close_block()
        elif last == "{":
            self._braces.append(False)
        while found := self.take(_BLOCK_START):
            self.open_block(is_loop=found[1].lower() not in ("if", "switch"))
            self._braces.append(True)

    def statement(self) -> list[str]:
        self._follow_braces()
        self.take(r"param\s*\(\s*")
        if found := self.take(rf"(?:\[[\w\[\]]{{1,30}}\] *)?{_VARIABLE}[ \t]*(\+?)=[ \t]*"):
            self._assignment(found[1] or found[2], bool(found[3]))
            return []
        self.take(r"[&.][ \t]+|&")
        if self.take(r"(?i)Start-Process\b"):
            return self._started_process()
        return self.words()

    def _assignment(self, name: str, append: bool) -> None:
        arithmetic = self.peek(r"[$\w]+(?: *[*+/-] *[$\w]+)+")
        number = calculate(arithmetic[0], self.scalar) if arithmetic else None
        if self.take(r"@\{"):
            values = [self.computed(f"@{{{self.bracketed('{', '}')}}}", "tables are not read")]
        else:
            values = self._listed()
        if values[:1] == ["Join-Path"]:
            values = ["\\".join(values[1:])]
        elif values and re.fullmatch(r"if|switch|[A-Z][a-z]+-[A-Z]\w+", values[0]):
            values = [self.computed(" ".join(values))]
        self.assign(name, [number] if number else values, append)
        if name.lower().startswith("env:"):
            self.assign(name[4:], self.lookup(name) or [])
            self.export(name[4:])

    def _listed(self, closer: str = "") -> list[str]:
        outer, self._in_list = self._in_list, True
        with self.nested():
            values = self.words(closer)
        self._in_list = outer
        return values

    def _started_process(self) -> list[str]:
        named: dict[str, list[str]] = {}
        while True:
            self.take(r"(?:[ \t]|`\r?\n)+")
            if option := self.take(r"-[A-Za-z]+"):
                if option[0].lower() in _START_SWITCHES:
                    continue
                self.take(r"(?:[ \t]|`\r?\n)+")
            if self.peek(rf"[\s#]|\Z|{self.separator}"):
                break
            # Options may be abbreviated. Without one, -FilePath comes first, then -ArgumentList.
            if option:
                name = option[0].lower()[:2]
            elif "-f" in named:
                name = "-a"
            else:
                name = "-f"
            self._in_list = True
            named[name] = self.word([])
            while self.take(r"[ \t]*,\s*"):
                named[name] += self.word([])
            self._in_list = False
            if not named[name]:
                break
        arguments = named.get("-a", [])
        if len(arguments) > 1:
            arguments = [re.sub(r'^"(.*)"$', r"\1", argument) for argument in arguments]
        elif arguments:
            arguments = split_windows(arguments[0])
        return named.get("-f", []) + arguments

    def word(self, before: list[str]) -> list[str]:
        if self.take(r"--%|\+(?=\s)|,\s*" if self._in_list else r"--%"):
            return []
        if (arithmetic := self.peek(r"\([^'\"\n()]*\)")) and (
            number := calculate(arithmetic[0], self.scalar)
        ):
            self.position = arithmetic.end()
            return [number]
        if self.take(r"@\(" if before and before[-1] in RULE_FLAGS else r"@?\("):
            values = self._listed(")")
            return ["\\".join(values[1:])] if values[:1] == ["Join-Path"] else values
        if found := self.take(r"\$\w+(?:\.\w+|\[[^\]\n]{0,80}\])+(?=[\s,;)]|\Z)"):
            return [self.computed(found[0], "properties and items are not worked out")]
        if found := self.take(r"[$@](\w+)(?=[\s,;)]|\Z)"):
            if (known := self.lookup(found[1])) is not None:
                return known
            return [] if found[1].lower() == "args" else [self.unresolved(found[0])]
        if before and before[-1] in RULE_FLAGS and (bare := self.take(r"[^\s'\"$`=]+=[^\s;`]+")):
            if not re.match(f"{_SINGLE}|{_DOUBLE}", bare[0]):
                if re.search(r"[(|]", bare[0]):
                    self.mended(f"Read {bare[0][:80]} as if quoted; a shell stops at its ( or |.")
                return [bare[0]]
            self.position = bare.start()
        parts = []
        end = r"[\s;|>}]|\Z|`(?:\s|\Z)" + ("|[,)]" if self._in_list else "")
        while not self.peek(end):
            parts.append(self._piece())
        return ["".join(parts)] if parts else []

    def _piece(self) -> str:
        if found := self.take(rf"{_SINGLE}((?:[^'{CURLY_SINGLE}]|{_SINGLE}{{2}})*+){_SINGLE}"):
            return re.sub(f"{_SINGLE}({_SINGLE})", r"\1", found[1])
        if self.take(_SINGLE):
            return self.unclosed("'")
        if self.take(_DOUBLE):
            if not self.peek(rf'(?s)(?:[^"`{CURLY_DOUBLE}]|`.)*+{_DOUBLE}'):
                return self.unclosed('"')
            parts = []
            while not self.take(rf"{_DOUBLE}(?!{_DOUBLE})|\Z"):
                parts.append('"' if self.take(_DOUBLE * 2) else self._text())
            return "".join(parts)
        return self._text()

    def _text(self) -> str:
        if found := self.take(r"(?s)`(.)"):
            return _ESCAPES.get(found[1], found[1])
        if self.take(r"\$\("):
            inner = self.bracketed()
            if re.fullmatch(r"\$\w+", inner) and (text := self.scalar(inner[1:])):
                return text
            number = calculate(inner, self.scalar)
            return number or self.computed(f"$({inner})")
        if found := self.take(_VARIABLE):
            values = self.lookup(found[1] or found[2])
            return self.unresolved(found[0]) if values is None else " ".join(values)
        plain = self.take(r"(?s)\w+|.")
        return plain[0] if plain else ""
