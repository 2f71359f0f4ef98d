"""A log as people save it, with whatever a terminal or a log collector has added."""

import json
import re
from pathlib import Path
from typing import BinaryIO

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import MIB

MAX_LOG_BYTES = 64 * MIB
# The journal writes the escape character as #033, and some pagers as ^[.
_COLOUR = re.compile(r"(?:\x1b|#033|\^\[|\\u001[bB])\[[0-9;?]{0,20}[A-Za-z]")
# Docker's log files, the server's --log-jsonl, and journalctl -o json.
_JSON_MESSAGE = re.compile(r'"(?:log|msg|MESSAGE)" *: *("(?:[^"\\\n]|\\.){0,4000}")')


def read_log_stream(stream: BinaryIO, origin: str) -> str:
    """Logs cut tokens inside a character and can hold NULs, so no byte is a reason to refuse."""
    data = stream.read(MAX_LOG_BYTES + 1)
    if len(data) > MAX_LOG_BYTES:
        raise InputError(
            f"{origin} is over {MAX_LOG_BYTES // MIB} MiB; give the part that holds the load."
        )
    return data.decode(json.detect_encoding(data), errors="replace")


def read_log_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return read_log_stream(file, path.name)
    except OSError as error:
        raise InputError(f"Can't read {path}: {os_reason(error)}.") from None


def _message(record: re.Match[str]) -> str:
    found = _JSON_MESSAGE.search(record[0])
    try:
        return str(json.loads(found[1])).rstrip("\r\n") if found else ""
    except ValueError:
        return ""


def plain_text(text: str) -> str:
    """The log without colours and JSON wrapping. Prefixes stay, since no pattern is anchored."""
    text = _COLOUR.sub("", text.removeprefix("\ufeff"))
    text = re.sub(r'(?m)^\{ *".*', _message, text)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").replace("\xa0", " ")
