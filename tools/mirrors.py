"""Lists the definitions in llama.cpp that our modules mirror and that differ in another version.

A module names them in its docstring, on lines such as

    Mirrors fattn.cu: ggml_cuda_get_best_fattn_kernel; ggml-*.cpp: *_supports_op, *_offload_op

A name is that of a function, a struct, a table or a constant. Exits with 1 if any differs.
"""

import argparse
import ast
import difflib
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from engine_source import locate
from layerdeck.base.version import PINNED_VERSION

CORE = Path(__file__).resolve().parent.parent / "core" / "layerdeck"
FOLDERS = ("common", "ggml", "include", "src", "tools/mtmd", "tools/server")
_LITERAL_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|//.*|/\*(?s:.*?)\*/""")
# The start of a function, of a struct or class, or of a constant or table outside every block.
_START = re.compile(
    r"^ *+(?:[\w:<>,*&]++ ++)*+[*&]?(?P<function>[\w:]++)\("
    r"|^ *(?:struct|class) (?P<struct>\w+)(?: *:[^;{]*)? *\{"
    r"|^(?:static|const)[\w:<>,*& ]* (?P<constant>\w+)(?:\[\w*\])? *=",
    re.MULTILINE,
)


class Mirror(NamedTuple):
    module: str
    file: str  # without its folder, so that it is still found after a move
    name: str


class Span(NamedTuple):
    file: str
    name: str


def named_mirrors(core: Path = CORE) -> Iterator[Mirror]:
    for path in sorted(core.rglob("*.py")):
        docstring = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        for line in re.findall(r"^Mirrors (.*)", docstring, re.MULTILINE):
            for part in line.split("; "):
                file, _, names = part.partition(": ")
                for name in names.split(", "):
                    yield Mirror(path.relative_to(core).as_posix(), file, name)


def _end(code: str, start: re.Match[str]) -> int | None:
    """Where the definition ends. None for a declaration or a call, which have no body."""
    depth = 0
    for mark in re.compile(r"[(){};]").finditer(code, start.start()):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(mark[0], 0)
        if depth < 0:
            return None
        if depth == 0 and mark[0] == "}":
            return mark.end()
        if depth == 0 and mark[0] == ";":
            return mark.end() if start.lastgroup == "constant" else None
    return None


@cache
def _definitions(path: Path) -> dict[str, str]:
    """The text of each definition in a file, by name. Overloads are joined."""
    text = path.read_text(encoding="utf-8", errors="replace")
    # Strings and comments may hold brackets, so the search sees spaces in their place.
    code = _LITERAL_OR_COMMENT.sub(lambda found: re.sub(".", " ", found[0]), text)
    found: dict[str, str] = {}
    for start in _START.finditer(code):
        if end := _end(code, start):
            name = start[start.lastgroup or 0]
            found[name] = found.get(name, "") + text[start.start() : end] + "\n"
    return found


def spans(source: Path, mirror: Mirror) -> dict[Span, str]:
    """The text of each definition that the mirror names."""
    paths = sorted(path for folder in FOLDERS for path in (source / folder).rglob(mirror.file))
    return {
        Span(path.name, name): text
        for path in paths
        for name, text in _definitions(path).items()
        if fnmatchcase(name, mirror.name)
    }


def _tokens(text: str) -> list[str]:
    """What is left without comments and layout, neither of which changes what the code does."""
    code = _LITERAL_OR_COMMENT.sub(lambda found: "" if found[0][0] == "/" else found[0], text)
    return re.findall(r"\w+|\S", code)


def changes(old: Path, new: Path, core: Path = CORE) -> Iterator[tuple[str, Span, str, str]]:
    """Each module with a span that differs, and that span's old and new text."""
    for mirror in named_mirrors(core):
        before, after = spans(old, mirror), spans(new, mirror)
        for span in before | after:
            texts = before.get(span, ""), after.get(span, "")
            if _tokens(texts[0]) != _tokens(texts[1]):
                yield mirror.module, span, *texts


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("new", help="a version of llama-cpp-python, or a folder of llama.cpp")
    parser.add_argument("--old", default=PINNED_VERSION, help="the same; default: the pinned")
    parser.add_argument("--diff", action="store_true", help="show each change")
    given = parser.parse_args()
    modules: set[str] = set()
    for module, span, old, new in changes(locate(given.old), locate(given.new)):
        if module not in modules:
            modules.add(module)
            print(module)
        diff = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]
        added, removed = (sum(line.startswith(sign) for line in diff) for sign in "+-")
        change = f"+{added} -{removed}" if old and new else "new" if new else "gone"
        print(f"  {span.file}: {span.name} ({change})")
        if given.diff:
            print(*(f"    {line}" for line in diff), sep="\n")
    print(f"Modules to read again: {len(modules)}")
    return 1 if modules else 0


if __name__ == "__main__":
    sys.exit(main())
