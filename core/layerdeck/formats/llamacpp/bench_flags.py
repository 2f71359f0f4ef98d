"""Restates llama-bench's arguments as llama-server's.

Its parser is its own: a comma or a repeated flag starts another run.
"""

import re
from collections import deque
from collections.abc import Sequence

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.repairs import Harmless, about, mended

_SHORT_NAMES = {
    "--n-prompt": "-p",
    "--n-gen": "-n",
    "--n-depth": "-d",
    "--no-kv-offload": "-nkvo",
    "--no-op-offload": "-nopo",
    "--mmap": "-mmp",
    "--direct-io": "-dio",
    "-rpc": "--rpc",
}
# What llama-server calls the values 0 and 1.
_SWITCHES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "-nkvo": (("--kv-offload",), ("--no-kv-offload",)),
    "-nopo": (("--op-offload",), ("--no-op-offload",)),
    "--no-host": ((), ("--no-host",)),
    "--repack": (("--no-repack",), ("--repack",)),
    "-mmp": (("--no-mmap",), ("--mmap",)),
    "-dio": ((), ("--direct-io",)),
    "--flash-attn": (("-fa", "off"), ("-fa", "on")),
}
_REPORTING = ("--repetitions", "-o", "--output", "-oe", "--output-err", "--progress", "--delay")
TEST_SIZES = {"-p": 512, "-n": 128, "-d": 0}


def _is_shared(word: str) -> bool:
    """Whether it takes a value, and means to llama-server what it means here."""
    flag = flags.find(word)
    return flag is not None and flag.is_basic and flag.values > 0


def _server_name(word: str) -> str:
    return flags.long_name(word) if _is_shared(word) else word


def _about(flag: str, rest: str) -> str:
    if flag in (*TEST_SIZES, "-pg"):
        return about("-c", f"is a guess, since {flag} {rest}")
    return Harmless(f"{flag} {rest}") if flag in _REPORTING else about(flag, rest)


def _first_run(flag: str, value: str, repairs: list[str]) -> str:
    if flag in ("--rpc", "-pg"):  # here a comma belongs to the value
        return value
    first = value.split(",")[0]
    if flag != "--model" and (span := re.fullmatch(r"(\d+)-\d+([+*]\d+)?", first)):
        first = span[1]
    if first != value:
        repairs.append(_about(flag, f"{value:.80} lists several runs, and the first was taken."))
    return first


def _first_values(words: Sequence[str], repairs: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    rest = deque(words)
    while rest:
        word = rest.popleft()
        if not flags.is_flag(word):
            raise InputError(f"llama-bench takes no argument {word!r}.")
        flag = _SHORT_NAMES.get(word) or _server_name(word)
        value = rest.popleft() if rest and not flags.is_flag(rest[0]) else ""
        if flag in values:
            repairs.append(_about(flag, "is repeated for another run, and the first was taken."))
        else:
            values[flag] = _first_run(flag, value, repairs)
    return values


def _context(values: dict[str, str]) -> int:
    """What the longest test takes. Prompt and generation are separate tests, save for -pg."""
    try:
        prompt, generated, depth = (int(values.pop(f, n)) for f, n in TEST_SIZES.items())
        both = sum(map(int, values.pop("-pg", "0").split(",")))
    except ValueError:
        raise InputError("llama-bench's -p, -n, -d and -pg take whole numbers.") from None
    return depth + max(prompt, generated, both)


def _server_words(flag: str, value: str) -> tuple[str, ...]:
    if flag in _SWITCHES and value in ("0", "1"):
        return _SWITCHES[flag][int(value)]
    match flag:
        case "--device" if value == "auto":
            return ()
        case "--override-tensor" if not value:
            return ()
        case "--device":
            return flag, value.replace("/", ",")
        case "--tensor-split":
            return flag, re.sub("[;/]+", ",", value)
        case "--override-tensor":
            return flag, value.rstrip(";").replace(";", ",")
    if not _is_shared(flag):
        raise InputError(f"llama-bench's {flag} takes 0 or 1.")
    return flag, value


def bench_to_server(words: Sequence[str], repairs: list[str]) -> list[str]:
    """llama-server's arguments for the first run that llama-bench would make."""
    values = _first_values(words, repairs)
    context = _context(values)
    mended(repairs, f"Took {context} tokens, llama-bench's longest test, as the context.")
    result = ["-c", str(context)]
    known = [flag for flag in values if flag in _SWITCHES or _is_shared(flag)]
    repairs += (_about(f, "of llama-bench was left out.") for f in values if f not in known)
    # Wherever -ncmoe stands, llama-bench puts its rules after those of -ot.
    for flag in sorted(known, key=lambda flag: flag == "--n-cpu-moe"):
        result += _server_words(flag, values[flag])
    return result
