"""Tells from a text whether it holds a key or a code, whichever format it is in."""

import re

# The flag table's secrets as flags, variables and config keys. A test holds this against the table.
_KNOWN = r"api[-_]?key|hf[-_]token|\bhft\b|connect[-_]code|mcp[-_]servers[-_]json|ssl[-_]key"
# Variables, and flags that the table doesn't know, can only be judged by how their names end.
SECRET_ENDING = r"(?:key|token|secret|password|passwd|auth|code)(?:[-_]file)?"
_AS_FLAG = rf"(?<![\w-])--?(?:[\w-]*[-_])?{SECRET_ENDING}(?![\w-])"
_AS_KEY = rf"(?<![a-z]){SECRET_ENDING}['\"]? *=|_{SECRET_ENDING}['\"]?:"
_SECRET = re.compile(f"{_KNOWN}|{_AS_FLAG}|{_AS_KEY}".encode(), re.IGNORECASE)


def holds_secret(data: bytes) -> bool:
    """Without its NULs, text in UTF-16 is searched like any other."""
    return bool(_SECRET.search(data.replace(b"\0", b"")))
