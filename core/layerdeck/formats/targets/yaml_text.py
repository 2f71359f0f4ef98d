"""YAML as configs use it. Scalars stay text, and edits leave the rest of a file as it was."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from layerdeck.base.errors import InputError

MAX_TEXT = 1 << 20
_MAX_VALUES = 100_000
_MAX_DEPTH = 40
_MAX_EXPANDED = 16 * MAX_TEXT


def _compose(text: str) -> Any:
    from ruamel.yaml import YAML  # slow to import, and rarely needed
    from ruamel.yaml import error as errors

    if len(text) > MAX_TEXT:
        raise InputError("The YAML is over 1 MiB, too large for a config.")
    try:
        return YAML(typ="safe", pure=True).compose(text)
    except RecursionError:
        raise InputError("The YAML is nested too deeply.") from None
    except (errors.YAMLError, ValueError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        where = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"The YAML is broken{where}: {problem}.") from None


class _Expansion:
    """Follows aliases within a budget, since a few lines of them can stand for gigabytes."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def plain(self, node: Any, depth: int = 0) -> Any:
        self._values += 1
        self._characters += len(node.value)
        if self._values > _MAX_VALUES or self._characters > _MAX_EXPANDED or depth > _MAX_DEPTH:
            raise InputError("The YAML's aliases or nesting make it too large to read.")
        if node.id == "scalar":
            return None if node.tag.endswith(":null") else node.value
        if node.id == "sequence":
            return [self.plain(item, depth + 1) for item in node.value]
        own = {str(self.plain(k, depth + 1)): self.plain(v, depth + 1) for k, v in node.value}
        bases = own.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            own = as_mapping(base, "<<") | own
        return own


def load(text: str) -> Any:
    """Dicts, lists, text and None. Tags are never acted on."""
    root = _compose(text)
    return None if root is None else _Expansion().plain(root)


def has_key(text: str, *keys: str) -> bool:
    """Whether a line starts with one of these keys: a first look, before any parsing."""
    return bool(re.search(rf"""(?m)^[ \t]*["']?({"|".join(keys)})["']?:(\s|$)""", text))


def as_mapping(value: object, what: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{what} must hold NAME: VALUE lines.")
    return value or {}


def as_list(value: object, what: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise InputError(f"{what} must be a list.")
    return value or []


def as_variables(value: object, what: str) -> dict[str, str]:
    """From a mapping, or from a list of NAME=value. Names without a value are left out."""
    if isinstance(value, dict):
        return {name: text for name, text in value.items() if isinstance(text, str)}
    items = (item.partition("=") for item in as_list(value, what) if isinstance(item, str))
    return {name: text for name, equals, text in items if equals}


def dump(value: Mapping[str, object]) -> str:
    from ruamel.yaml import YAML, scalarstring

    def styled(item: object) -> object:
        if isinstance(item, Mapping):
            return {key: styled(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [styled(inner) for inner in item]
        if not isinstance(item, str):
            return item
        if item.endswith("\n") and item.replace("\n", "").isprintable():
            return scalarstring.LiteralScalarString(item)
        # Always quoted, since readers of YAML 1.1 take a bare `off` for a boolean.
        if item.isprintable():
            return scalarstring.SingleQuotedScalarString(item)
        return scalarstring.DoubleQuotedScalarString(item)

    yaml, stream = YAML(), io.StringIO()
    yaml.width = MAX_TEXT
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(styled(value), stream)
    return stream.getvalue()


def _span(text: str, key: Any) -> tuple[int, int]:
    """The lines of a key and its value, without the comments that follow."""
    lines = text.split("\n")
    first = text.count("\n", 0, key.start_mark.index)
    end, column = first + 1, key.start_mark.column
    for number, line in enumerate(lines[end:], end):
        content = line.lstrip(" ")
        if not content.strip() or content.startswith("#"):
            continue
        indent = len(line) - len(content)
        if indent < column or (indent == column and not re.match(r"-(\s|$)", content)):
            break
        end = number + 1
    return first, end


def _is_block_under(key: Any, node: Any) -> bool:
    is_alias = node.start_mark.index < key.start_mark.index
    return bool(node.id == "mapping" and not node.flow_style and not is_alias)


def put(text: str, path: Sequence[str], value: object) -> str:
    """Set one value in a block mapping. A parent in flow style is replaced as a whole."""
    node, rest = _compose(text), list(path)
    if node.flow_style:
        raise InputError("The file is written in YAML's {…} style, which can't be edited in place.")
    while True:
        key, inner = next((pair for pair in node.value if pair[0].value == rest[0]), (None, None))
        if key is None or len(rest) == 1 or not _is_block_under(key, inner):
            break
        node, rest = inner, rest[1:]
    for name in reversed(rest[1:]):
        value = {name: value}
    sibling = key or node.value[-1][0]
    first, end = _span(text, sibling)
    margin = " " * sibling.start_mark.column
    written = [margin + line for line in dump({rest[0]: value}).split("\n")[:-1]]
    lines = text.split("\n")
    if key is None:
        first = end
    remarks = [margin + line.strip() for line in lines[first:end] if line.strip().startswith("#")]
    return "\n".join((*lines[:first], *remarks, *written, *lines[end:]))
