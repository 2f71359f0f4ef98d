"""Environment variables: LLAMA_ARG_* stand for flags, and some others steer the back ends."""

import re
from collections.abc import Mapping

from layerdeck.base.toml_file import FALSE_WORDS, TRUE_WORDS
from layerdeck.formats.llamacpp import flags

PREFIX = "LLAMA_ARG_"
_ENGINE = re.compile(
    r"(?:GGML|LLAMA|CUDA|HIP|ROCR|ROCM|HSA|ONEAPI|SYCL|ZES|MUSA|ASCEND|OMP|GOMP|RADV|MTMD)_\w+",
    re.ASCII,
)
# These name code to load or files to write, which pasted text must not choose.
_NAMES_A_FILE = re.compile(r"PATH|_LIB|_DIR|_FILE|_HOME|PRELOAD|LLAMA_CACHE")
# The engine reads variables in the order of its options, so overrides come before the slider.
_RULE_ORDER = ("OVERRIDE_TENSOR", "CPU_MOE", "N_CPU_MOE", "N_CPU_FFN")
_VALUES = {
    **{flag.variable: flag.names[-1] for flag in flags.VALUE_FLAGS},
    **{variable: names[-1] for names, variable in flags.OTHER_FLAGS.items()},
    "ROPE_SCALING_TYPE": "--rope-scaling",
    "CHECKPOINT_MIN_SPACING_NT": "--checkpoint-min-step",
    "STATIC_PATH": "--path",
    "THINK": "--reasoning-format",
    "THINK_BUDGET": "--reasoning-budget",
    "THINK_BUDGET_MESSAGE": "--reasoning-budget-message",
    "SPEC_DRAFT_HF_REPO": "--hf-repo-draft",
    "SPEC_DRAFT_CACHE_TYPE_K": "--cache-type-k-draft",
    "SPEC_DRAFT_CACHE_TYPE_V": "--cache-type-v-draft",
    "TEMPERATURE": "--temp",
}
_ON_ONLY = """CPU_MOE NO_HOST MLOCK EMBEDDINGS RERANKING OFFLINE REUSE_PORT BACKEND_SAMPLING
    SPEC_DRAFT_CPU_MOE CONNECT ALLOW_UNAUTHENTICATED_TOOLS MEDIA_ALLOW_PRIVATE_URLS
    UI_MCP_PROXY_ALLOW_PRIVATE_URLS"""
_ON_OR_OFF = """MMAP JINJA PERF UI WEBUI CONT_BATCHING CONTEXT_SHIFT CACHE_PROMPT CACHE_IDLE_SLOTS
    MMPROJ_AUTO MODELS_AUTOLOAD PREFILL_ASSISTANT SKIP_CHAT_PARSING REASONING_PRESERVE LOG_JSONL
    LOG_PREFIX LOG_TIMESTAMPS CORS_CREDENTIALS UI_MCP_PROXY AGENT SPEC_DRAFT_BACKEND_SAMPLING"""


def _spelled(name: str) -> str:
    return "--" + name.lower().replace("_", "-")


# For each variable, its flags when true and when false.
_SWITCHES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **{flag.variable: (flag.on[:1], flag.off[:1]) for flag in flags.SWITCH_FLAGS if flag.variable},
    **{name: ((_spelled(name),), ()) for name in _ON_ONLY.split()},
    **{name: ((_spelled(name),), (_spelled(f"NO_{name}"),)) for name in _ON_OR_OFF.split()},
    "DIO": (("--direct-io",), ()),
    "ENDPOINT_METRICS": (("--metrics",), ()),
    "ENDPOINT_PROPS": (("--props",), ()),
    "ENDPOINT_SLOTS": (("--slots",), ("--no-slots",)),
}
# People guess a variable from its flag, and older builds had some of those names.
_GUESSED = {
    spelling.lstrip("-").upper().replace("-", "_"): variable
    for variable, long in _VALUES.items()
    for spelling, its_long in flags.LONG_NAME.items()
    if its_long == long
}


def is_engine_variable(name: str) -> bool:
    return bool(_ENGINE.fullmatch(name))


def _as_flags(name: str, value: str, repairs: list[str]) -> list[str]:
    if name in _SWITCHES:
        if value.lower() not in TRUE_WORDS + FALSE_WORDS:
            repairs.append(f"Read {PREFIX}{name}={value} as off; it is neither true nor false.")
        return list(_SWITCHES[name][value.lower() not in TRUE_WORDS])
    if name.startswith("NO_") and name[3:] in _SWITCHES:
        if value.lower() in FALSE_WORDS:
            repairs.append(f"{PREFIX}{name} counts by being set, even to {value}.")
        return list(_SWITCHES[name[3:]][1])
    if name not in _VALUES and name in _GUESSED:
        repairs.append(
            f"Read {PREFIX}{name} as {PREFIX}{_GUESSED[name]}; llama.cpp ignores the first name."
        )
        name = _GUESSED[name]
    return [_VALUES.get(name) or _spelled(name), value] if value else []


def variable_flags(env: Mapping[str, str], repairs: list[str]) -> list[str]:
    """The arguments that LLAMA_ARG_* stand for. They go before those of the command line."""
    given = {name.removeprefix(PREFIX): env[name] for name in env if name.startswith(PREFIX)}

    def rank(name: str) -> int:
        if name in _RULE_ORDER:
            return 1 + _RULE_ORDER.index(name)
        return -1 if name in _GUESSED and name not in _VALUES else 0  # the real name wins

    return [w for name in sorted(given, key=rank) for w in _as_flags(name, given[name], repairs)]


def engine_variables(env: Mapping[str, str], repairs: list[str]) -> dict[str, str]:
    """The variables that a plan keeps."""
    others = [name for name in env if not name.startswith(PREFIX)]
    kept = {n: env[n] for n in others if is_engine_variable(n) and not _NAMES_A_FILE.search(n)}
    if dropped := [name for name in others if name not in kept]:
        repairs.append(f"Left out {', '.join(dropped)}: a plan keeps the engine's settings only.")
    for name, value in kept.items():
        if name.endswith("_VISIBLE_DEVICES"):
            repairs.append(f"{name}={value} renumbers the cards; device 0 is the first it lists.")
    return kept
