"""Tells which shell a text was written for."""

import re

from layerdeck.formats.shells.cmd import CmdReader
from layerdeck.formats.shells.posix import BareReader, PosixReader
from layerdeck.formats.shells.powershell import PowerShellReader
from layerdeck.formats.shells.reader import Reader

_QUOTED_OR_COMMENT = re.compile(r"""(?<!\S)#[^\n]*|'[^']{0,4000}'|"[^"\n]{0,4000}\"""")
# The first sign that is found decides, so the surest ones come first.
_SIGNS: tuple[tuple[str, type[Reader]], ...] = (
    (r"(?im)^@echo off|^setlocal\b", CmdReader),
    (r"(?im)\$env:|^[ \t]*(?:\$\w+ *\+?=|& |PS [^>\n]{0,200}>|Start-Process)", PowerShellReader),
    (r"(?m)[ \t]`[ \t\r]*$", PowerShellReader),
    (r'(?im)\^[ \t\r]*$|^[ \t]*set +(?:/a |""|\w+=)|^[A-Z]:\\[^>\n]{0,200}>', CmdReader),
    (r"(?m) \\[ \t\r]*$|^[ \t]*(?:export )?\w+=", PosixReader),
    (r"%[A-Za-z_]\w+%", CmdReader),
)
_WINDOWS_PROGRAM = re.compile(r"(?im)\.exe\b|^[ \t]*\.\\")


def _emptied(found: re.Match[str]) -> str:
    """Drop a comment, and leave only the quotes of a string, since their text proves nothing."""
    opener = found[0][0]
    return "" if opener == "#" else opener + opener


def readers_for(text: str) -> dict[str, type[Reader]]:
    """The likely shells by name: two where nothing tells PowerShell from cmd."""
    code = _QUOTED_OR_COMMENT.sub(_emptied, text)
    for sign, reader in _SIGNS:
        if re.search(sign, code):
            return {"": reader}
    if _WINDOWS_PROGRAM.search(code) or re.match(r'\s*"[^"\n]*\.exe"', text):
        if re.search(r"''|\$\w", code):
            return {"": PowerShellReader}
        return {"cmd": CmdReader, "PowerShell": PowerShellReader}
    return {"": BareReader if re.match(r"\s*--?[A-Za-z]", code) else PosixReader}
