"""Reads llama-server's arguments into a LoadSpec, mending the spellings of other builds."""

import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.toml_file import FALSE_WORDS, as_count
from layerdeck.base.units import parse_count
from layerdeck.formats.llamacpp import flags
from layerdeck.hardware.machine import check_endpoint
from layerdeck.plan.regex import check_pattern
from layerdeck.plan.settings import parse_setting
from layerdeck.plan.spec import (
    ALL_EXPERTS_RULE,
    LoadSpec,
    Override,
    cpu_experts_rules,
    cpu_ffn_rules,
)

LOOPBACK = "127.0.0.1"
_SETTING_BY_FLAG = {flag.names[-1]: flag.setting for flag in flags.VALUE_FLAGS}
_SWITCHES = {
    name: (flag.setting, name in flag.on)
    for flag in flags.SWITCH_FLAGS
    for name in (*flag.on, *flag.off)
}
_OLD_LOAD_SWITCHES = ("--mmap", "--no-mmap", "--mlock", "-dio", "--direct-io")
_OPTIONAL_VALUES = ("--flash-attn", "--fit")
_REMOVED = ("-dt", "--defrag-thold")


@dataclass
class Flags:
    """What one source of flags says. Whatever it doesn't mention is left as it was."""

    placement: dict[str, Any] = field(default_factory=dict)  # fields of LoadSpec
    settings: dict[str, Any] = field(default_factory=dict)
    model: str = ""  # a path or an hf: source
    rpc: tuple[str, ...] = ()
    passthrough: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)

    @property
    def overrides(self) -> tuple[Override, ...]:
        return tuple(self.placement.get("overrides", ()))

    def add_rules(self, *rules: Override) -> None:
        self.placement["overrides"] = (*self.overrides, *rules)

    def over(self, spec: LoadSpec) -> LoadSpec:
        """The spec with these flags on top. Their overrides replace the earlier ones."""
        given = {group[0] for group in flags.group_flags(self.passthrough)}
        kept = [w for g in flags.group_flags(spec.passthrough) if g[0] not in given for w in g]
        if self.placement.get("devices", spec.devices) != spec.devices:
            spec = replace(spec, tensor_split=())
        return replace(
            spec,
            **self.placement,
            settings=replace(spec.settings, **self.settings),
            passthrough=(*kept, *self.passthrough),
            env=tuple(sorted((dict(spec.env) | self.env).items())),
        )


def parse_rules(value: str, repairs: list[str], separator: str = ",") -> list[Override]:
    """Read one -ot value. Spaces and empty items, which break the real parser, are mended."""
    rules = []
    for item in value.split(separator):
        if item.strip() in ("", "...", "…"):
            what = "the ellipsis; the rules it stood for are missing" if item.strip() else ""
            repairs.append(f"Dropped {what or 'an empty rule'} from the override list.")
            continue
        pattern, equals, buffer = (part.strip() for part in item.partition("="))
        if not equals or not buffer or "=" in buffer:
            raise InputError(
                f"The override {item!r} is not PATTERN=BUFFER; a pattern can't hold , or =."
            )
        if item != f"{pattern}={buffer}":
            repairs.append(
                f"Removed the space in {item!r}: after a comma, llama.cpp takes a space for part "
                "of the pattern, which then matches nothing."
            )
        check_pattern(pattern)
        rules.append(Override(pattern, buffer))
    return rules


def _parse_split(value: str) -> tuple[float, ...]:
    try:
        shares = tuple(float(part) for part in re.split(r"[,/]+", value.strip(",/")))
    except ValueError:
        raise InputError(f"{value!r} is not a list of numbers.") from None
    if len(shares) > 16 or not all(math.isfinite(s) and 0 <= s < 1e30 for s in shares):
        raise InputError(f"{value!r} must hold up to 16 numbers, none negative.")
    return shares


def _take_placement(result: Flags, flag: str, value: str) -> None:
    match flag:
        case "--device":
            names = tuple(name.strip() for name in value.split(","))
            if "cpu" in (name.lower() for name in names):
                raise InputError("CPU can't be listed; write --device none.")
            result.placement["devices"] = () if value.lower() == "none" else names
        case "--n-gpu-layers":
            everything = value.lower() in ("auto", "all")
            result.placement["n_gpu_layers"] = -1 if everything else parse_count(value)
        case "--split-mode" if value in ("none", "layer", "row", "tensor"):
            result.placement["split_mode"] = value
        case "--split-mode":
            raise InputError(f"it is one of none, layer, row and tensor, not {value!r}.")
        case "--main-gpu":
            result.placement["main_gpu"] = parse_count(value)
        case "--tensor-split":
            result.placement["tensor_split"] = _parse_split(value)
        case "--override-tensor":
            result.add_rules(*parse_rules(value, result.repairs))
        case "--n-cpu-moe":
            result.add_rules(*cpu_experts_rules(as_count(value)))
        case "--n-cpu-ffn":
            result.add_rules(*cpu_ffn_rules(as_count(value)))


def _take(result: Flags, flag: str, value: str) -> None:
    if setting := _SETTING_BY_FLAG.get(flag):
        parsed = result.settings[setting] = parse_setting(setting, value)
        if isinstance(parsed, int) and value[-1] in "kKmM":
            result.repairs.append(f"Read {flag} {value} as {parsed}; llama.cpp ignores the letter.")
    elif flag == "--model":
        result.model = value
    elif flag == "--hf-repo":
        result.model = f"hf:{value}"
    elif flag == "--rpc":
        result.rpc += tuple(check_endpoint(part.strip()) for part in value.split(","))
    elif flag == "--fit" and value.lower() not in FALSE_WORDS:
        result.repairs.append("Ignored --fit: nothing is fitted unasked, so use Fit.")
    elif flag == "--host" and value not in (LOOPBACK, "localhost"):
        result.repairs.append(f"Dropped --host {value}: exports listen on {LOOPBACK} only.")
    else:
        _take_placement(result, flag, value)


def _old_load_mode(switches: list[str]) -> str:
    mapping = [switch for switch in switches if switch.endswith("mmap")]
    unmapped = mapping[-1:] == ["--no-mmap"]
    if "--mlock" in switches:
        return "mlock" if unmapped else "mmap+mlock"
    return "dio" if len(mapping) < len(switches) else "none" if unmapped else "mmap"


def _next_word(words: deque[str], repairs: list[str]) -> str:
    word = words.popleft()
    if joined := re.fullmatch(r"(--?[A-Za-z][\w-]*)=(.*)", word, re.S):
        word = joined[1]
        words.appendleft(joined[2])
        repairs.append(f"Split {word}=… in two; llama.cpp has no --flag=value form.")
    return word


def parse_flags(arguments: Sequence[str]) -> Flags:
    result = Flags()
    words = deque(arguments)
    old_load_switches: list[str] = []
    hub_file = ""
    while words:
        word = _next_word(words, result.repairs)
        name = word.replace("_", "-") if word.startswith("--") else word
        flag = flags.LONG_NAME.get(name)
        if name in _SWITCHES:
            setting, on = _SWITCHES[name]
            result.settings[setting] = on
        elif name in _OLD_LOAD_SWITCHES:
            old_load_switches.append(name)
        elif name in _REMOVED:
            result.repairs.append(f"Dropped {name}, which llama.cpp has removed.")
            words = deque(list(words)[1:])
        elif flag is None:
            result.passthrough += (word,)
        elif flag == "--cpu-moe":
            result.add_rules(ALL_EXPERTS_RULE)
        elif flag in _OPTIONAL_VALUES and (not words or flags.is_flag(words[0])):
            result.repairs += [f"Read the bare {word} of older builds as {word} on."]
            _take(result, flag, "on")
        elif not words or not words[0] or words[0] in flags.LONG_NAME:
            raise InputError(f"{word} needs a value.")
        elif flag == "--hf-file":
            hub_file = words.popleft()
        else:
            try:
                _take(result, flag, words.popleft())
            except InputError as error:
                raise InputError(f"{word}: {error}") from None
    if old_load_switches:
        mode = result.settings["load_mode"] = _old_load_mode(old_load_switches)
        result.repairs.append(f"Read {' '.join(old_load_switches)} as --load-mode {mode}.")
    if hub_file and result.model.startswith("hf:"):
        result.model = f"hf:{result.model.split(':')[1]}:{hub_file}"
    if any("\0" in word for word in arguments):
        raise InputError("An argument holds a NUL character.")
    result.repairs = list(dict.fromkeys(result.repairs))
    return result
