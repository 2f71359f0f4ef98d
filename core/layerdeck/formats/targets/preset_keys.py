"""What a preset's keys stand for. A key has lost its dashes, and a switch has gained a value."""

from layerdeck.base.toml_file import FALSE_WORDS
from layerdeck.formats.llamacpp import flags


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ROUTER_ONLY = ("load-on-startup", "stop-timeout", "dedup-cache-models")
# From llama-server's --help: flags with one dash, switches with a --no- twin, and those without.
_SHORT = _names(
    "C Cb Cbd Cd Cr Crb Crd a ag b bs c cb cl cmoe cmoed cms cram ctk ctkd ctv ctvd ctxcp dev "
    "devd dio dr dt e fa fit fitc fitt h hf hfd hff hfr hfrd hft j jf kvo kvu l lcd lcs lm lv "
    "lzm m md mg mm mmdev mmu mu n ncffn ncmoe ncmoed ngl ngld nkvo no-ag no-kvu nocb np nr ot "
    "otd r rea s sm sp sps t tb tbd td to ts ub v "
)
_TWINNED = _names(
    "agent cache-idle-slots cache-prompt cont-batching context-shift cors-credentials direct-io "
    "escape jinja kv-offload kv-unified log-jsonl log-prefix log-timestamps mmap mmproj-auto "
    "mmproj-offload models-autoload op-offload perf prefill-assistant reasoning-preserve repack "
    "skip-chat-parsing slots spec-draft-backend-sampling ui ui-mcp-proxy warmup webui "
    "webui-mcp-proxy "
)
_SINGLE = _names(
    "allow-unauthenticated-tools backend-sampling check-tensors connect cpu-moe cpu-moe-draft "
    "embedding embeddings ignore-eos log-disable log-verbose lora-init-without-apply "
    "media-allow-private-urls metrics mlock offline props rerank reranking reuse-port "
    "spec-draft-cpu-moe special spm-infill swa-full ui-mcp-proxy-allow-private-urls verbose "
)
_SWITCHES = {name: switch for switch in flags.SWITCH_FLAGS for name in (*switch.on, *switch.off)}
_BY_VARIABLE = {
    **{flag.variable: flag.names[-1] for flag in flags.VALUE_FLAGS},
    **{variable: names[-1] for names, variable in flags.OTHER_FLAGS.items()},
    **{s.variable: (*s.on, *s.off)[0] for s in flags.SWITCH_FLAGS if s.variable},
    "CPU_MOE": "--cpu-moe",
}
_LOAD_SWITCHES = ("--mmap", "--mlock", "--direct-io")
_HARMLESS = ("--host", "--threads", "--fit-target", "--fit-ctx")


def respelled(key: str) -> str:
    """In lower case, unless it is a variable or one of the few flags with capitals."""
    return key if key in _SHORT or "_" in key else key.lower()


def _flag(key: str) -> str:
    if key.isupper() and "_" in key:
        return _BY_VARIABLE.get(key.removeprefix("LLAMA_ARG_"), key) if "LLAMA_" in key else key
    return f"-{key}" if key in _SHORT else f"--{key}"


def option_of(key: str) -> str:
    """One name for all spellings of an option. A variable that we don't model stays as it is."""
    flag = _flag(key)
    if switch := _SWITCHES.get(flag):
        return (*switch.on, *switch.off)[0]
    if flag.removeprefix("--no-") in _TWINNED:
        return f"--{flag.removeprefix('--no-')}"
    return flags.LONG_NAME.get(flag, flag)


def is_modelled(key: str) -> bool:
    option = option_of(key)
    return option in flags.LONG_NAME or option in _SWITCHES or option in _LOAD_SWITCHES


def alters_plan(key: str) -> bool:
    return is_modelled(key) and option_of(key) not in _HARMLESS


def words_of(key: str, value: str) -> tuple[str, ...]:
    """The arguments that the router passes on for one line."""
    flag, option = _flag(key), option_of(key)
    switch = _SWITCHES.get(flag)
    if not switch and option[2:] not in _TWINNED | _SINGLE:
        unknown_switch = option not in flags.LONG_NAME and value in ("true", "false")
        if not unknown_switch and not flag.startswith("--no-"):
            return flag, value
    if value.lower() not in FALSE_WORDS:
        return (flag,)
    if switch:
        return (switch.off if flag in switch.on else switch.on)[:1]
    if option[2:] in _TWINNED:
        return (option if flag.startswith("--no-") else f"--no-{option[2:]}",)
    return ()
