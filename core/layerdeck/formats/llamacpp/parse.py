"""Reads llama-server's arguments into a LoadSpec, mending the spellings of other builds."""

import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.units import parse_count
from layerdeck.base.values import FALSE_WORDS, as_count
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Flag
from layerdeck.formats.llamacpp.other_programs import FOREIGN, TOOLS, program_of
from layerdeck.formats.llamacpp.repairs import about, may_take_memory, mended
from layerdeck.hardware.machine import check_endpoint
from layerdeck.plan.regex import check_pattern
from layerdeck.plan.settings import parse_setting
from layerdeck.plan.spec import (
    ALL_EXPERTS_RULE,
    LoadSpec,
    Override,
    cpu_experts_rules,
    cpu_ffn_rules,
    join_rules,
)

_OLD_LOAD_SWITCHES = ("--mmap", "--mlock", "--direct-io")


class FlagError(InputError):
    """A flag's value can't be used."""

    def __init__(self, flag: str, reason: str) -> None:
        super().__init__(f"{flag}: {reason}")
        self.reason = reason


@dataclass(frozen=True)
class ServerFit:
    """What a command says of llama-server's own --fit. None and () stand for nothing said."""

    on: bool | None = None
    least_context: int | None = None
    margins_mib: tuple[int, ...] = ()  # one for each device, or one for all
    by_default: bool = False  # it is a command for a server that fits unless told otherwise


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
    entry: str = ""  # the name of the config entry that the text came from
    fit: ServerFit = ServerFit()
    memory_limit: int | None = None  # of its container or unit
    given: set[str] = field(default_factory=set, repr=False, compare=False)  # flags' long names

    @property
    def overrides(self) -> tuple[Override, ...]:
        return tuple(self.placement.get("overrides", ()))

    def add_rules(self, *rules: Override) -> None:
        self.placement["overrides"] = (*self.overrides, *rules)

    def forget(self, setting: str) -> None:
        """Drop a setting, also where its value was no valid one and so stayed a flag."""
        self.settings.pop(setting, None)
        names = flags.BY_SETTING[setting].spellings
        groups = flags.group_flags(self.passthrough)
        self.passthrough = flags.join_groups(group for group in groups if group[0] not in names)

    def over(self, spec: LoadSpec) -> LoadSpec:
        """The spec with these flags on top. Their overrides replace the earlier ones."""
        given = {flags.long_name(group[0]) for group in flags.group_flags(self.passthrough)}
        earlier = flags.group_flags(spec.passthrough)
        kept = flags.join_groups(g for g in earlier if flags.long_name(g[0]) not in given)
        if self.placement.get("devices", spec.devices) != spec.devices:
            spec = replace(spec, tensor_split=())
        return replace(
            spec,
            **self.placement,
            settings=replace(spec.settings, **self.settings),
            passthrough=(*kept, *self.passthrough),
            env=tuple(sorted((dict(spec.env) | self.env).items())),
        )


def parse_rules(value: str, repairs: list[str]) -> list[Override]:
    """Read one -ot value. Spaces and empty items, which break the real parser, are mended."""
    rules = []
    for item in value.split(","):
        if not item.strip():
            mended(repairs, "Dropped an empty rule from the override list.")
            continue
        if item.strip() in ("...", "…"):
            repairs.append(about("-ot", "lacks the rules that its ellipsis stands for."))
            continue
        pattern, equals, buffer = (part.strip() for part in item.partition("="))
        if not equals or not buffer or "=" in buffer:
            raise InputError(
                f"The override {item!r} is not PATTERN=BUFFER; a pattern can't hold , or =."
            )
        if item != f"{pattern}={buffer}":
            mended(
                repairs,
                f"Removed the space in {item!r}: after a comma, llama.cpp takes a space for part "
                "of the pattern, which then matches nothing.",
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


def _take_setting(result: Flags, flag: Flag, value: str) -> None:
    if flag.setting == "draft_overrides":
        value = join_rules(parse_rules(value, result.repairs))
    parsed = parse_setting(flag.setting, value)
    if isinstance(parsed, int) and value[-1] in "kKmM":
        mended(
            result.repairs, f"Read {flag.long} {value} as {parsed}; llama.cpp ignores the letter."
        )
    earlier = result.settings.get(flag.setting) if flag.adds else None
    if earlier and isinstance(parsed, tuple):
        parsed = (*earlier, *parsed)
    elif earlier:
        parsed = f"{earlier},{parsed}"
    result.settings[flag.setting] = parsed


def _take_value(result: Flags, flag: Flag, value: str) -> None:
    if flag.setting:
        _take_setting(result, flag, value)
    elif flag.long == "--model":
        result.model = value
    elif flag.long == "--hf-repo":
        result.model = f"hf:{value}"
    elif flag.long == "--rpc":
        result.rpc += tuple(check_endpoint(part.strip()) for part in value.split(","))
    elif flag.long == "--fit":
        result.fit = replace(result.fit, on=value.lower() not in FALSE_WORDS)
    elif flag.long == "--fit-ctx":
        result.fit = replace(result.fit, least_context=as_count(value))
    elif flag.long == "--fit-target":
        margins = tuple(as_count(part) for part in re.split(r"[,/]+", value.strip(",/")))
        result.fit = replace(result.fit, margins_mib=margins)
    elif flag.long == "--defrag-thold":
        mended(result.repairs, "Dropped --defrag-thold, which llama.cpp has removed.")
    else:
        _take_placement(result, flag.long, value)


def _old_load_mode(switches: list[str]) -> str:
    mapping = [switch for switch in switches if switch.endswith("mmap")]
    unmapped = mapping[-1:] == ["--no-mmap"]
    if "--mlock" in switches:
        return "mlock" if unmapped else "mmap+mlock"
    if "-dio" in switches or "--direct-io" in switches:
        return "dio"
    return "none" if unmapped else "mmap"


def _next_word(words: deque[str], repairs: list[str]) -> str:
    word = words.popleft()
    if joined := re.fullmatch(r"(--?[A-Za-z][\w-]*)=(.*)", word, re.S):
        word = joined[1]
        words.appendleft(joined[2])
        mended(repairs, f"Split {word}=… in two; llama.cpp has no --flag=value form.")
    return word


def _next_values(words: deque[str], word: str, flag: Flag, repairs: list[str]) -> list[str]:
    if flag.optional and (not words or flags.is_flag(words[0])):
        mended(repairs, f"Read the bare {word} of older builds as {word} on.")
        return ["on"]
    values: list[str] = []
    while len(values) < flag.values and words and not flags.find(words[0]):
        values.append(words.popleft())
    return values


def _take(result: Flags, word: str, flag: Flag, values: list[str]) -> None:
    """Read a flag that the plan has a place for."""
    if flag.long == "--cpu-moe":
        result.add_rules(ALL_EXPERTS_RULE)
    elif not flag.values:
        result.settings[flag.setting] = flags.spelling(word) in flag.names
    elif not values or (flag.is_basic and not values[0]):
        raise InputError(f"{word} needs a value.")
    else:
        try:
            _take_value(result, flag, values[0])
        except InputError as error:
            listed = re.fullmatch(r"([0-9]+)(?:,[0-9]+)+", values[0])
            if not listed:
                raise FlagError(word, str(error)) from None
            _take(result, word, flag, [listed[1]])
            mended(result.repairs, f"Read {word} {values[0]} as {listed[1]}, as llama.cpp does.")


def _take_or_keep(result: Flags, word: str, flag: Flag, values: list[str]) -> None:
    """A value such as $PORT may be a launcher's to fill in. That is harmless unless it is sized."""
    try:
        _take(result, word, flag, values)
    except InputError as error:
        if flag.is_basic or may_take_memory(word):
            raise
        result.passthrough += (word, *values)
        mended(result.repairs, f"{error} It is kept as written.")


def _drop_foreign(words: deque[str], word: str, repairs: list[str]) -> None:
    # A prompt may begin with a dash, and --color had no value in older builds.
    if FOREIGN[word].values and words and not (flags.find(words[0]) or words[0] in FOREIGN):
        words.popleft()
    mended(repairs, f"Dropped {word}, which only {TOOLS} have.")


def parse_flags(arguments: Sequence[str]) -> Flags:
    if any("\0" in word for word in arguments):
        raise InputError("An argument holds a NUL character.")
    result = Flags()
    words = deque(arguments)
    old_load_switches: list[str] = []
    hub_file = ""
    while words:
        word = _next_word(words, result.repairs)
        flag = flags.find(word)
        if flag is None and program_of(word) == TOOLS:
            _drop_foreign(words, word, result.repairs)
            continue
        if flag is None:
            result.passthrough += (word,)
            continue
        values = _next_values(words, word, flag, result.repairs)
        result.given.add(flag.long)
        if flag.long in _OLD_LOAD_SWITCHES:
            old_load_switches.append(flags.spelling(word))
        elif flag.long == "--hf-file" and values:
            hub_file = values[0]
        elif flag.only_prints:
            mended(result.repairs, f"Dropped {word}, with which the server would not start.")
        elif flag.other_model:
            result.repairs.append(about(word, "was left out, as it brings a model of its own."))
        elif flag.setting or flag.places:
            _take_or_keep(result, word, flag, values)
        else:
            result.passthrough += (word, *values)
    if old_load_switches:
        mode = result.settings["load_mode"] = _old_load_mode(old_load_switches)
        mended(result.repairs, f"Read {' '.join(old_load_switches)} as --load-mode {mode}.")
    if hub_file and result.model.startswith("hf:"):
        result.model = f"hf:{result.model.split(':')[1]}:{hub_file}"
    result.repairs = list(dict.fromkeys(result.repairs))
    return result
