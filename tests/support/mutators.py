"""Seeded damage to bytes and to text."""

import re
from collections.abc import Sequence
from random import Random

_EDGES = (0, 1, 2, 3, 7, 8, 9, 32, 255, 1025, 4096, 4097, 65535, 2**31 - 1, 2**31, 2**32 - 1, -1)
_NUMBERS = (
    *("0", "-1", "1", "-0", "4097", "2147483648", "1e308", "1e999", "nan", "inf", "-inf", "0x10"),
    *("1,5", "0.0", ".5", "32k", "٣", "²", "9" * 20, "9" * 400, "9" * 5000, "1_0", "+2", ""),
)
_VALUES = ("null", "[]", "{}", "true", '""', "[[1]]", '{"a": 1}', "[null]", "1.5", "2020-13-45")
_PIECES = (
    *"\"'`\\^%$!&|;<>()[]{}#=,:*?+-~@ \t\n\r\0\x1b\x85\xa0\u2028\ufeff“”–é模😀İ",
    *("\\\n", "^\n", "`\n", "$(", "${", "$((", "))", "%%", "@(", "<<EOF\n", "```\n", "---\n"),
    *("&a ", "*a", "<<: ", "!!binary ", "!!set ", "? ", "- ", "\\u0000", "\\ud800", "${PORT}"),
    *(" -ot ", " -ts ", " -ngl ", " -dev ", " -ncmoe ", " -sm ", " -mg ", " --rpc ", " -c "),
    *("=CPU", "=CUDA0", "(.*)*", ".*", "\\d+", "{2,}", "[[", "]]", "set ", "export ", "$env:"),
)
_TOKEN = re.compile(r"[\w.-]+|\"[^\"\n]{0,200}\"")


def mutate_bytes(data: bytes, rng: Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at, width = rng.randrange(len(changed) + 1), rng.choice((1, 4, 8))
        match rng.randrange(8):
            case 0:
                del changed[at : at + rng.choice((1, 8, len(changed)))]
            case 1:
                changed[at:at] = rng.randbytes(width)
            case 2 | 3 | 4:
                edge = rng.choice(_EDGES) % 256**width
                changed[at : at + width] = edge.to_bytes(width, "little")
            case _:
                changed[at : at + 1] = rng.randbytes(1)
    return bytes(changed)


def _replace_one(pattern: re.Pattern[str], text: str, new: str, rng: Random) -> str:
    spans = [match.span() for match in pattern.finditer(text[:20_000])]
    start, end = rng.choice(spans or [(0, 0)])
    return text[:start] + new + text[end:]


def mutate_text(text: str, others: Sequence[str], rng: Random) -> str:
    for _ in range(rng.choice((1, 1, 1, 2, 3, 6))):
        at, other = rng.randrange(len(text) + 1), rng.choice(others)
        end = at + rng.choice((1, 1, 3, 10, 60))
        match rng.randrange(12):
            case 0:
                text = text[:at] + text[end if rng.random() < 0.8 else len(text) :]
            case 1 | 2:
                text = text[:at] + rng.choice(_PIECES) + text[at:]
            case 3 | 4:
                text = _replace_one(re.compile("[0-9]+"), text, rng.choice(_NUMBERS), rng)
            case 5 | 6:
                text = _replace_one(_TOKEN, text, rng.choice(_VALUES + _NUMBERS), rng)
            case 7 | 8:
                text = _replace_one(_TOKEN, text, rng.choice(_TOKEN.findall(other)), rng)
            case 9 | 10:
                lines = text.split("\n")
                line = rng.randrange(len(lines))
                lines[line : line + rng.randrange(2)] = [rng.choice(other.split("\n"))]
                text = "\n".join(lines)
            case _:  # long runs find parsers that are quadratic or recurse
                piece = rng.choice((text[at:end], rng.choice(_PIECES)))
                text = text[:at] + piece * rng.choice((2, 2, 40, 40, 1500, 20_000)) + text[at:]
    return text[:200_000]
