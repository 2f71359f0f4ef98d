"""llama-server's flags, as far as a plan models them."""

from typing import NamedTuple


class ValueFlag(NamedTuple):
    setting: str
    names: tuple[str, ...]  # the first is the one we write, the last the long one
    variable: str  # after LLAMA_ARG_


class SwitchFlag(NamedTuple):
    setting: str
    on: tuple[str, ...]
    off: tuple[str, ...]
    variable: str


VALUE_FLAGS = (
    ValueFlag("context", ("-c", "--ctx-size"), "CTX_SIZE"),
    ValueFlag("batch", ("-b", "--batch-size"), "BATCH"),
    ValueFlag("micro_batch", ("-ub", "--ubatch-size"), "UBATCH"),
    ValueFlag("cache_k", ("-ctk", "--cache-type-k"), "CACHE_TYPE_K"),
    ValueFlag("cache_v", ("-ctv", "--cache-type-v"), "CACHE_TYPE_V"),
    ValueFlag("flash_attention", ("-fa", "--flash-attn"), "FLASH_ATTN"),
    ValueFlag("slots", ("-np", "--parallel"), "N_PARALLEL"),
    ValueFlag("threads", ("-t", "--threads"), "THREADS"),
    ValueFlag("load_mode", ("--load-mode", "-lm", "--load-mode"), "LOAD_MODE"),
    ValueFlag("lazy_mode", ("--lazy-mode", "-lzm", "--lazy-mode"), "LAZY_MODE"),
    ValueFlag("moe_cache_mib", ("--moe-cache-mib",), "MOE_CACHE_MIB"),
    ValueFlag("projector", ("--mmproj", "-mm", "--mmproj"), "MMPROJ"),
    ValueFlag("draft_model", ("-md", "--spec-draft-model", "--model-draft"), "SPEC_DRAFT_MODEL"),
)
SWITCH_FLAGS = (
    SwitchFlag(
        "kv_unified", ("--kv-unified", "-kvu"), ("--no-kv-unified", "-no-kvu"), "KV_UNIFIED"
    ),
    SwitchFlag("kv_offload", ("--kv-offload", "-kvo"), ("--no-kv-offload", "-nkvo"), "KV_OFFLOAD"),
    SwitchFlag("swa_full", ("--swa-full",), (), "SWA_FULL"),
    SwitchFlag("repack", ("--repack",), ("--no-repack", "-nr"), "REPACK"),
    SwitchFlag("op_offload", ("--op-offload",), ("--no-op-offload",), ""),
    SwitchFlag("pinned_host", (), ("--no-host",), "NO_HOST"),
    SwitchFlag(
        "projector_offload", ("--mmproj-offload",), ("--no-mmproj-offload",), "MMPROJ_OFFLOAD"
    ),
)
# Flags with a value that are no plain setting: spellings, the long one last, and the variable.
OTHER_FLAGS = {
    ("-m", "--model"): "MODEL",
    ("-hf", "-hfr", "--hf-repo"): "HF_REPO",
    ("-hff", "--hf-file"): "HF_FILE",
    ("--rpc",): "RPC",
    ("-dev", "--device"): "DEVICE",
    ("-ngl", "--gpu-layers", "--n-gpu-layers"): "N_GPU_LAYERS",
    ("-sm", "--split-mode"): "SPLIT_MODE",
    ("-mg", "--main-gpu"): "MAIN_GPU",
    ("-ts", "--tensor-split"): "TENSOR_SPLIT",
    ("-ot", "--override-tensor"): "OVERRIDE_TENSOR",
    ("-ncmoe", "--n-cpu-moe"): "N_CPU_MOE",
    ("-ncffn", "--n-cpu-ffn"): "N_CPU_FFN",
    ("-fit", "--fit"): "FIT",
    ("-fitt", "--fit-target"): "FIT_TARGET",
    ("-fitc", "--fit-ctx"): "FIT_CTX",
    ("--host",): "HOST",
}
CPU_MOE = ("-cmoe", "--cpu-moe")
# The load mode as builds before --load-mode spell it.
OLD_LOAD_FLAGS = {
    "none": ("--no-mmap",),
    "mmap+mlock": ("--mlock",),
    "mlock": ("--no-mmap", "--mlock"),
    "dio": ("--direct-io",),
}
LONG_NAME = {
    name: names[-1]
    for names in (*(flag.names for flag in VALUE_FLAGS), *OTHER_FLAGS, CPU_MOE)
    for name in names
}
KNOWN = frozenset(
    (
        *LONG_NAME,
        *(name for flag in SWITCH_FLAGS for name in (*flag.on, *flag.off)),
        *(name for names in OLD_LOAD_FLAGS.values() for name in names),
    )
)
RULE_FLAGS = ("-ot", "--override-tensor")


def is_flag(word: str) -> bool:
    """True for -c and --jinja, false for -1 and a path."""
    return (
        word.lstrip("-")[:1].isalpha() and word.startswith("-") and not any(map(str.isspace, word))
    )


def group_flags(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Cut a list of arguments into flags, each with the values that follow it."""
    groups: list[tuple[str, ...]] = []
    for word in words:
        if groups and not is_flag(word):
            groups[-1] += (word,)
        else:
            groups.append((word,))
    return groups


def flag_value(words: tuple[str, ...], *names: str) -> str | None:
    """The last value given to a flag: empty for a bare switch, None if the flag is absent."""
    found = [group for group in group_flags(words) if group[0] in names]
    return "".join(found[-1][1:2]) if found else None
