"""Environment variables: LLAMA_ARG_* stand for flags, and some others steer the back ends."""

import re
from collections.abc import Mapping

from layerdeck.base.values import FALSE_WORDS, TRUE_WORDS
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Flag
from layerdeck.formats.llamacpp.repairs import mended

PREFIX = "LLAMA_ARG_"
_ENGINE = re.compile(
    r"(?:GGML|LLAMA|CUDA|HIP|ROCR|ROCM|HSA|ONEAPI|SYCL|ZES|MUSA|ASCEND|OMP|GOMP|RADV|MTMD)_\w+",
    re.ASCII,
)
# These name code to load, files to write or hosts to go through, which no stranger may choose.
_RISKY = re.compile(
    r"PATH|_LIB|_DIR|_FILE|_HOME|PRELOAD|LLAMA_CACHE|PROXY|ENDPOINT|^(LD|DYLD|GLIBC|BASH|XDG)_"
    r"|^VK_.*(LAYER|DRIVER|ICD)|INJECTION|_TRACE|^(ENV|HOME|IFS|COMSPEC|APPDATA|PS4|SHELLOPTS)$",
    re.IGNORECASE,
)
# The engine reads variables in the order of its options, so overrides come before the slider.
_RULE_ORDER = ("OVERRIDE_TENSOR", "CPU_MOE", "N_CPU_MOE", "N_CPU_FFN")
# People guess a variable from its flag, and older builds had some of those names.
_GUESSED = {
    name.lstrip("-").upper().replace("-", "_"): flag
    for flag in flags.TABLE
    if flag.variable.startswith(PREFIX)
    for name in flag.names
}


def is_risky_variable(name: str) -> bool:
    return bool(_RISKY.search(name))


def is_engine_variable(name: str) -> bool:
    return bool(_ENGINE.fullmatch(name))


def _switch(flag: Flag, name: str, value: str, repairs: list[str]) -> list[str]:
    if value.lower() not in TRUE_WORDS + FALSE_WORDS:
        mended(repairs, f"Read {PREFIX}{name}={value} as off; it is neither true nor false.")
    is_true = value.lower() in TRUE_WORDS
    if not flag.names:  # NO_HOST, whose very name is the negative
        return list(flag.off[:1]) if is_true else []
    return list(flag.names[-1:] if is_true else flag.off[:1])


def _as_flags(name: str, value: str, repairs: list[str]) -> list[str]:
    flag = flags.BY_VARIABLE.get(PREFIX + name)
    negated = flags.BY_VARIABLE.get(PREFIX + name.removeprefix("NO_"))
    if flag is None and negated and negated.off:
        if value.lower() in FALSE_WORDS:
            mended(repairs, f"{PREFIX}{name} counts by being set, even to {value}.")
        return [negated.off[0]]
    if flag is None and (flag := _GUESSED.get(name)):
        mended(repairs, f"Read {PREFIX}{name} as {flag.variable}; llama.cpp ignores the first.")
    if flag and not flag.values:
        return _switch(flag, name, value, repairs)
    spelled = flag.long if flag else "--" + name.lower().replace("_", "-")
    return [spelled, value] if value else []


def variable_flags(env: Mapping[str, str], repairs: list[str]) -> list[str]:
    """The arguments that LLAMA_ARG_* stand for. They go before those of the command line."""
    given = {name.removeprefix(PREFIX): env[name] for name in env if name.startswith(PREFIX)}

    def rank(name: str) -> int:
        if name in _RULE_ORDER:
            return 1 + _RULE_ORDER.index(name)
        return 0 if PREFIX + name in flags.BY_VARIABLE else -1  # so the real name beats a guess

    return [w for name in sorted(given, key=rank) for w in _as_flags(name, given[name], repairs)]


def engine_variables(env: Mapping[str, str], repairs: list[str]) -> dict[str, str]:
    """The variables that a plan keeps."""
    others = [name for name in env if not name.startswith(PREFIX)]
    kept = {n: env[n] for n in others if is_engine_variable(n) and not is_risky_variable(n)}
    if dropped := [name for name in others if name not in kept]:
        mended(repairs, f"Left out {', '.join(dropped)}: a plan keeps the engine's settings only.")
    return kept
