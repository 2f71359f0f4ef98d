"""Text that is edited and written back, so that what wasn't edited keeps its bytes."""

import json
import re
from dataclasses import dataclass

from layerdeck.base.errors import InputError

_MARK = "\ufeff"
_WITH_BYTE_ORDER = {"utf-8-sig": "utf-8", "utf-16": "utf-16-{}", "utf-32": "utf-32-{}"}


@dataclass(frozen=True)
class ExactText:
    """Bytes that aren't UTF-8, as in a file of some code page, are carried along unread."""

    text: str  # with its own line ends
    encoding: str
    mark: str

    @classmethod
    def of(cls, data: bytes) -> "ExactText":
        detected = json.detect_encoding(data)
        order = "le" if data.startswith(b"\xff\xfe") else "be"
        encoding = _WITH_BYTE_ORDER.get(detected, detected).format(order)
        try:
            text = data.decode(encoding, "surrogateescape")
        except UnicodeError:
            raise InputError(f"The file is not valid {encoding.upper()} text.") from None
        return cls(text.removeprefix(_MARK), encoding, _MARK if text.startswith(_MARK) else "")

    def encode(self, text: str) -> bytes:
        try:
            return (self.mark + text).encode(self.encoding, "surrogateescape")
        except UnicodeError:
            raise InputError(f"The plan can't be written in {self.encoding.upper()}.") from None


def lines_with_ends(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def line_end(text: str) -> str:
    """The line end for new lines: that of the first line."""
    first = re.search(r"\r\n|\r|\n", text)
    return first[0] if first else "\n"


def with_last_line_ended(text: str) -> str:
    return text if not text or text.endswith(("\n", "\r")) else text + line_end(text)
