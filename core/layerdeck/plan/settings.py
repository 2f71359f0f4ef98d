"""The run settings of a plan, with llama-server's defaults."""

import math
from dataclasses import dataclass, fields
from typing import TypeAlias

from layerdeck.base.errors import InputError
from layerdeck.base.units import parse_count
from layerdeck.base.values import FALSE_WORDS, TRUE_WORDS, as_count, as_text, parse_switch

SettingValue: TypeAlias = int | float | bool | str | tuple[str, ...] | None

LOOPBACK = "127.0.0.1"
CACHE_TYPES = ("f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "bf16", "f32", "f8_e4m3")
CHOICES = {
    "cache_k": CACHE_TYPES,
    "cache_v": CACHE_TYPES,
    "draft_cache_k": CACHE_TYPES,
    "draft_cache_v": CACHE_TYPES,
    "flash_attention": ("auto", "on", "off"),
    "load_mode": ("auto", "mmap", "none", "mlock", "mmap+mlock", "dio"),
    "lazy_mode": ("auto", "on", "off"),
}
_LARGEST_INT = (1 << 31) - 1
RANGES = {
    "context": (0, 1 << 30),
    "batch": (1, 1 << 20),
    "micro_batch": (1, 1 << 20),
    "slots": (0, 256),
    "threads": (0, 512),
    "moe_cache_mib": (0, 1 << 22),
    "moe_cache_cpu_share": (0, 1),
    "prompt_cache_mib": (-1, _LARGEST_INT),
    "checkpoints": (0, _LARGEST_INT),
    "draft_cpu_experts": (0, _LARGEST_INT),
    "draft_max": (0, _LARGEST_INT),
    "draft_micro_batch": (0, 1 << 20),
    "port": (0, 65535),
}
# The engine takes these as one list with commas. Other lists get a flag for each item.
COMMA_LISTS = ("speculation", "draft_devices", "draft_overrides")
_AUTOMATIC_WORDS = {"slots": 0, "threads": 0, "draft_gpu_layers": -1}
AUTOMATIC_SLOTS = 4


@dataclass(frozen=True)
class Settings:
    """None leaves a setting to the build, whose default may differ from another build's."""

    context: int = 0  # 0 for the trained length
    batch: int = 2048
    micro_batch: int = 512
    cache_k: str = "f16"
    cache_v: str = "f16"
    flash_attention: str = "auto"
    slots: int = 0  # 0 for the server's choice: four that share one cache
    kv_unified: bool = False
    threads: int = 0  # 0 for one for each physical core
    load_mode: str = "auto"
    lazy_mode: str = "auto"
    kv_offload: bool = True
    swa_full: bool = False
    repack: bool = True
    op_offload: bool = True
    pinned_host: bool = True
    moe_cache_mib: int = 0
    projector: str = ""
    projector_offload: bool = True
    draft_model: str = ""

    # Caches
    moe_cache_cpu_share: float = 0.0
    prompt_cache_mib: int | None = None  # -1 for no limit
    checkpoints: int | None = None  # for each slot
    checkpoint_step: int | None = None  # the fewest tokens between two checkpoints
    context_per_slot: int | None = None

    # The projector
    projector_device: str = ""  # empty for the first device, or "none" for the CPU
    projector_auto: bool = True  # a hub model brings its repository's projector along
    projector_url: str = ""
    image_min_tokens: int | None = None
    image_max_tokens: int | None = None
    image_batch: int | None = None

    # Speculation
    speculation: tuple[str, ...] = ()  # such as draft-simple and draft-mtp
    draft_hub: str = ""
    draft_devices: tuple[str, ...] = ()  # empty for the model's own, or "none" for the CPU
    draft_gpu_layers: int | None = None  # negative for all
    draft_overrides: tuple[str, ...] = ()  # each is PATTERN=BUFFER
    draft_cpu_moe: bool = False
    draft_cpu_experts: int = 0
    draft_cache_k: str = "f16"
    draft_cache_v: str = "f16"
    draft_max: int | None = None  # tokens drafted at a time
    draft_min: int | None = None
    draft_micro_batch: int = 0  # 0 for the model's own
    draft_context: int | None = None  # older builds only
    default_speculation: bool = False  # ngram-mod, beside any other type
    ngram_mod_max: int | None = None  # tokens drafted at a time, as are the next three
    ngram_simple_max: int | None = None
    ngram_map_max: int | None = None
    ngram_map4_max: int | None = None

    # Other things that take memory
    loras: tuple[str, ...] = ()
    scaled_loras: tuple[str, ...] = ()  # each is PATH:SCALE
    control_vectors: tuple[str, ...] = ()
    scaled_control_vectors: tuple[str, ...] = ()
    extra_shards: tuple[str, ...] = ()
    metadata_overrides: tuple[str, ...] = ()
    embedding: bool = False
    reranking: bool = False
    pooling: str = ""  # empty for the model's own
    backend_sampling: bool = False

    # Serving
    host: str = LOOPBACK
    port: int | None = None
    alias: str = ""
    api_key: str = ""
    jinja: bool | None = None
    chat_template: str = ""
    chat_template_file: str = ""
    chat_template_kwargs: str = ""

    # Sampling
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for name in (*CHOICES, *RANGES):
            _check(name, getattr(self, name))

    def __repr__(self) -> str:
        """Only what differs from the defaults, and never the key, since a repr ends up in logs."""
        shown = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if getattr(self, field.name) != field.default and field.name != "api_key"
        ]
        return f"Settings({', '.join(shown)})"

    @property
    def sequences(self) -> int:
        return self.slots or AUTOMATIC_SLOTS

    @property
    def unified(self) -> bool:
        return self.kv_unified or not self.slots


_TYPES = {field.name: field.type for field in fields(Settings)}
NAMES = tuple(_TYPES)
# Every export finds its own spelling for each of these, or says that it has none. The other
# settings go along as llama-server's flags, where the target takes such flags.
BASIC = NAMES[: NAMES.index("draft_model") + 1]
SAMPLING = NAMES[NAMES.index("temperature") : NAMES.index("seed") + 1]


def holds(name: str, kind: object) -> bool:
    """Whether a setting's values are of this type, None aside."""
    return _TYPES[name] in (kind, kind | None)  # type: ignore[operator]


def _check(name: str, value: object) -> None:
    label = name.replace("_", " ")
    if name in CHOICES and value not in CHOICES[name]:
        raise InputError(f"{label} is one of {', '.join(CHOICES[name])}, not {value!r}.")
    if name not in RANGES or (value is None and getattr(Settings, name) is None):
        return
    low, high = RANGES[name]
    is_number = isinstance(value, int) or (holds(name, float) and isinstance(value, float))
    if not is_number or not low <= value <= high:  # type: ignore[operator]
        raise InputError(f"{label} must be from {low} to {high:,}, not {value}.")


DEFAULTS = Settings()


def _parse_int(name: str, word: str) -> int:
    if name in _AUTOMATIC_WORDS and word in ("-1", "auto", "all"):
        return _AUTOMATIC_WORDS[name]
    never_negative = name in RANGES and RANGES[name][0] >= 0
    return as_count(word) if never_negative else parse_count(word)


def _parse_float(word: str) -> float:
    try:
        number = float(word.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{word!r} is not a number.")
    return number


def _parse_list(name: str, value: object) -> tuple[str, ...]:
    items = [as_text(item) for item in (value if isinstance(value, list | tuple) else [value])]
    if name in COMMA_LISTS:
        items = [part.strip() for item in items for part in item.split(",")]
    return tuple(item for item in items if item)


def _parse_choice(name: str, word: str) -> str:
    if "on" not in CHOICES[name]:
        return word
    if word in TRUE_WORDS:
        return "on"
    if word in FALSE_WORDS:
        return "off"
    return "auto" if word == "-1" else word


def parse_setting(name: str, value: object) -> SettingValue:
    """Turn what somebody typed into a valid value of that setting."""
    word = str(value).strip().lower()
    parsed: SettingValue
    if holds(name, bool):
        parsed = parse_switch(value)
    elif holds(name, int):
        parsed = _parse_int(name, word)
    elif holds(name, float):
        parsed = _parse_float(word)
    elif holds(name, tuple[str, ...]):
        parsed = _parse_list(name, value)
    elif name in CHOICES:
        parsed = _parse_choice(name, word)
    elif name == "host" and word in ("", "localhost"):
        parsed = LOOPBACK
    else:
        parsed = as_text(value)
    _check(name, parsed)
    return parsed
