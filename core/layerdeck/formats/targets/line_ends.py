"""Line ends of a config that is edited in place, which keeps its own."""

import re


def lines_with_ends(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def line_end(text: str) -> str:
    """The line end for new lines: that of the first line."""
    first = re.search(r"\r\n|\r|\n", text)
    return first[0] if first else "\n"


def with_last_line_ended(text: str) -> str:
    return text if not text or text.endswith(("\n", "\r")) else text + line_end(text)
