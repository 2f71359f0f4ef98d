"""YAML as configs use it. Scalars stay text."""

import re
from collections.abc import Container, Mapping
from typing import Any

import yaml
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.resolver import Resolver

from layerdeck.base.errors import InputError

MAX_TEXT = 1 << 20
_MAX_VALUES = 100_000
_MAX_DEPTH = 40
_MAX_EXPANDED = 16 * MAX_TEXT
UNREAD = "\ufffd"  # stands for a byte that is not UTF-8


class _Bare(str):
    """A number or a switch that was written without quotes, and is written back so."""

    def typed(self) -> object:
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        if re.fullmatch(r"-?[0-9]{1,9}\.[0-9]{1,9}", self):
            return float(self)
        return int(self) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", self) else str(self)


class _Reader(Composer, CParser, Resolver):
    """libyaml parses, and Python builds the tree: in C, a deep text would overflow the stack."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        Resolver.__init__(self)
        self._values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise InputError(f"The YAML has over {_MAX_VALUES:,} values, too many for a config.")
        event: Any = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            # YAML lets an anchor's name be used again, which PyYAML would refuse.
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


def compose(text: str) -> Any:
    """The tree of nodes, each of which knows its place in the text."""
    if len(text) > MAX_TEXT:
        raise InputError("The YAML is over 1 MiB, too large for a config.")
    try:
        return _Reader(re.sub("[\ud800-\udfff]", UNREAD, text)).get_single_node()
    except RecursionError:
        raise InputError("The YAML is nested too deeply.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if mark and text.startswith("\t", mark.index):
            problem = "it has a tab where only spaces may stand"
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
        if node.tag.endswith((":int", ":float", ":bool")) and node.id == "scalar":
            return _Bare(node.value)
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
    root = compose(text)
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


def revised_variables(
    written: object, values: Mapping[str, str], dropped: Container[str]
) -> dict[str, Any] | list[Any]:
    """Variables in the form that they were written in, with some set and some taken out."""
    if isinstance(written, dict):
        return {name: text for name, text in written.items() if name not in dropped} | dict(values)
    named = ((str(item).partition("=")[0], item) for item in as_list(written, "The variables"))
    kept = [item for name, item in named if name not in dropped and name not in values]
    return kept + [f"{name}={value}" for name, value in values.items()]


class _Quoted(str):
    """A text among the values. Keys are quoted only where they need it."""


class _Writer(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """A list is indented below its key, as people write it."""
        super().increase_indent(flow, indentless=False)

    def choose_scalar_style(self) -> Any:
        """PyYAML would squeeze a block into one quoted line if a line of it ends in a space."""
        event: Any = self.event
        return "|" if event.style == "|" else super().choose_scalar_style()

    def represent_quoted(self, text: _Quoted) -> yaml.ScalarNode:
        # Always quoted, since versions of YAML disagree on which bare words are text.
        style = "'" if text.isprintable() else '"'
        if text.endswith("\n") and text.replace("\n", "").isprintable():
            style = "|"
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, str(text), style)

    def represent_nothing(self, _none: None) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:null", "")


_Writer.add_representer(_Quoted, _Writer.represent_quoted)
_Writer.add_representer(type(None), _Writer.represent_nothing)


def _styled(item: object) -> object:
    if isinstance(item, Mapping):
        return {str(key): _styled(inner) for key, inner in item.items()}
    if isinstance(item, list):
        return [_styled(inner) for inner in item]
    if isinstance(item, _Bare):
        return item.typed()
    return _Quoted(item) if isinstance(item, str) else item


def dump(value: Mapping[str, object]) -> str:
    return yaml.dump(
        _styled(value), Dumper=_Writer, width=MAX_TEXT, allow_unicode=True, sort_keys=False
    )
