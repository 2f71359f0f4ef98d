"""Changes one entry of a YAML config. Every other line keeps its bytes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.formats.targets.line_ends import line_end, lines_with_ends, with_last_line_ended
from layerdeck.formats.targets.yaml_text import UNREAD, as_mapping, compose, dump, load

_TAG = re.compile(r"[:,\[-] +![\w!]")


def _span(text: str, key: Any) -> tuple[int, int]:
    """Where the lines of a key and its value start and end, without the comments that follow."""
    start = max(text.rfind(end, 0, key.start_mark.index) for end in "\r\n") + 1
    first, *others = lines_with_ends(text[start:])
    end = position = start + len(first)
    column = key.start_mark.column
    for line in others:
        position += len(line)
        content = line.lstrip(" ")
        indent = len(line) - len(content)
        if indent > column and content.strip():
            end = position  # also for a #, which may be the last line of a block of text
        elif indent == column and re.match(r"-(\s|$)", content):
            end = position
        elif content.strip() and not content.startswith("#"):
            break
    return start, end


def _scalars(node: Any) -> Iterator[Any]:
    if node.id == "scalar":
        yield node
        return
    for item in node.value:
        for inner in item if node.id == "mapping" else (item,):
            yield from _scalars(inner)


def _comments(text: str, start: int, end: int, value: Any) -> list[str]:
    """The comments around a value. A # inside one of its scalars is text."""
    outside = list(text[start:end])
    for scalar in _scalars(value):
        first, last = scalar.start_mark.index, min(scalar.end_mark.index, end)
        if scalar.style in ("|", ">"):  # its first line may end in a comment
            first += len(lines_with_ends(text[first:last] or " ")[0])
        if start <= first < last:
            outside[first - start : last - start] = " " * (last - first)
    return re.findall(r"(?<!\S)#[^\r\n]*", "".join(outside))


def _is_block_under(key: Any, node: Any) -> bool:
    is_alias = node.start_mark.index < key.start_mark.index
    return bool(node.id == "mapping" and not node.flow_style and not is_alias)


def _put(text: str, path: Sequence[str], value: object) -> str:
    """Set one value in a block mapping. A parent in flow style is replaced as a whole."""
    node, rest = compose(text), list(path)
    if node.flow_style:
        return text
    while True:
        key, inner = next((pair for pair in node.value if pair[0].value == rest[0]), (None, None))
        if key is None or len(rest) == 1 or not _is_block_under(key, inner):
            break
        node, rest = inner, rest[1:]
    for name in reversed(rest[1:]):
        value = {name: value}
    sibling = key or node.value[-1][0]
    start, end = _span(text, sibling)
    comments = _comments(text, start, end, inner) if key else []
    margin = " " * sibling.start_mark.column
    lines = (*comments, *dump({rest[0]: value}).split("\n")[:-1])
    written = "".join(margin + line + line_end(text[start:]) for line in lines)
    return text[: start if key else end] + written + text[end:]


def _as_loaded(value: Any) -> Any:
    """A value as load gives it, so that what was meant can be compared with what was written."""
    return load(dump({"value": value}))["value"]


def update_entry(text: str, section: str, name: str, changes: Mapping[str, object]) -> str:
    """Set some keys of one entry. If anything else would change its meaning, refuse."""
    text = with_last_line_ended(text)
    config = as_mapping(load(text), "The config")
    entries = as_mapping(config.get(section), section)
    old = as_mapping(entries.get(name), name)
    changes = {key: value for key, value in changes.items() if _as_loaded(value) != old.get(key)}
    if not changes:
        return text
    expected = config | {section: entries | {name: old | _as_loaded(changes)}}
    key_by_key = [((section, name, key), value) for key, value in changes.items()]
    as_a_whole = [((section, name), old | changes)]  # for an entry in {…} style, or an alias
    for edits in (key_by_key, as_a_whole):
        with suppress(InputError):
            edited = text
            for path, value in edits:
                edited = _put(edited, path, value)
            keeps_bytes = edited.count(UNREAD) <= text.count(UNREAD)
            keeps_tags = len(_TAG.findall(edited)) >= len(_TAG.findall(text))
            if keeps_bytes and keeps_tags and load(edited) == expected:
                return edited
    raise InputError(
        f"{name} can't be set without altering something else, since the file shares it through "
        "YAML anchors, tags it, is in {…} style or is not UTF-8; save to a new file."
    )


def after_comments(text: str, config: str) -> str:
    """A whole config, below a file that holds nothing but comments."""
    return with_last_line_ended(text) + config.replace("\n", line_end(text))
