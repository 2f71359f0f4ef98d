"""Finds the text of the command that a start was made with, where the log holds it."""

import re
from collections.abc import Iterator

from layerdeck.formats.llamacpp.server_log.starts import ServerLog, Start

_MOST_CHARACTERS = 20_000
_MOST_TRIED = 5
_SPAWN = "spawning server instance with args:"
_PROGRAM = re.compile(r"""llama-(?:server|cli)(?:\.exe)?["']? +(?=--?[A-Za-z]|[\\^`] *$)""", re.M)
_CONTINUED_LINE = re.compile(r"(?:.*[\\^`] *\n)*.*")
_VARIABLES_AT_THE_END = re.compile(r"(?:\b[A-Z][A-Z0-9_]{0,60}=\S{0,200} +){0,20}(?=\S{0,300}$)")
_ENGINE_LINE = re.compile(r"(?m)^.{0,200}?\b[a-z]+_[a-z_]{1,60}: .*\n")


def _at(text: str, program: re.Match[str]) -> str:
    """The command without the prompt or the log's prefix before it, but with its variables."""
    before = text[: program.start()].rpartition("\n")[2][-1000:]
    variables = _VARIABLES_AT_THE_END.search(before)
    arguments = _CONTINUED_LINE.match(text, program.end())
    assert arguments  # It matches any text.
    words = arguments[0]
    if before.count("`") % 2:
        words = words.partition("`")[0]  # Markdown has the command as code within a line.
    if words.endswith('"') and words.count('"') % 2:
        words = words[:-1]  # The log has the whole command in quotes.
    return f"{variables[0] if variables else ''}llama-server {words}"


def _after_the_last_log(text: str) -> str:
    """What stands between the output of two starts. Back ends speak before a start is known."""
    return next((part for part in reversed(_ENGINE_LINE.split(text)) if part.strip()), "")


def command_texts(log: ServerLog, start: Start) -> Iterator[str]:
    """Texts that may hold the command, the likeliest first."""
    offset, position = start.offset or 0, log.starts.index(start)
    earliest = (log.starts[position - 1].offset or 0) if position else 0
    before = log.text[max(offset - _MOST_CHARACTERS, earliest) : offset]
    after = log.text[offset : offset + _MOST_CHARACTERS]
    if _SPAWN in after.partition("\n")[0]:
        yield _SPAWN.join(after.split(_SPAWN)[:2])
    if not position:
        yield _after_the_last_log(before)  # It may be a whole script, with variables.
    for program in list(_PROGRAM.finditer(before))[::-1][:_MOST_TRIED]:
        yield _at(before, program)
    if len(log.starts) == 1:
        # A report may give its command after the log.
        rest = log.text[offset:][-_MOST_CHARACTERS:]
        for program in list(_PROGRAM.finditer(rest))[:_MOST_TRIED]:
            yield _at(rest, program)
