"""The run settings of a plan, with llama-server's defaults."""

from dataclasses import dataclass, fields

from layerdeck.base.errors import InputError
from layerdeck.base.toml_file import FALSE_WORDS, TRUE_WORDS, as_count, as_text, parse_switch

CACHE_TYPES = ("f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "bf16", "f32", "f8_e4m3")
CHOICES = {
    "cache_k": CACHE_TYPES,
    "cache_v": CACHE_TYPES,
    "flash_attention": ("auto", "on", "off"),
    "load_mode": ("auto", "mmap", "none", "mlock", "mmap+mlock", "dio"),
    "lazy_mode": ("auto", "on", "off"),
}
RANGES = {
    "context": (0, 1 << 30),
    "batch": (1, 1 << 20),
    "micro_batch": (1, 1 << 20),
    "slots": (0, 256),
    "threads": (0, 512),
    "moe_cache_mib": (0, 1 << 22),
}
AUTOMATIC_SLOTS = 4


@dataclass(frozen=True)
class Settings:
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

    def __post_init__(self) -> None:
        for name in (*CHOICES, *RANGES):
            _check(name, getattr(self, name))

    @property
    def sequences(self) -> int:
        return self.slots or AUTOMATIC_SLOTS

    @property
    def unified(self) -> bool:
        return self.kv_unified or not self.slots


def _check(name: str, value: object) -> None:
    label = name.replace("_", " ")
    if name in CHOICES and value not in CHOICES[name]:
        raise InputError(f"{label} is one of {', '.join(CHOICES[name])}, not {value!r}.")
    if name in RANGES:
        low, high = RANGES[name]
        if not isinstance(value, int) or not low <= value <= high:
            raise InputError(f"{label} must be from {low} to {high:,}, not {value}.")


DEFAULTS = Settings()
NAMES = tuple(field.name for field in fields(Settings))


def parse_setting(name: str, value: object) -> int | bool | str:
    """Turn what somebody typed into a valid value of that setting."""
    default = getattr(DEFAULTS, name)
    if isinstance(default, bool):
        return parse_switch(value)
    parsed: int | str
    word = str(value).strip().lower()
    if isinstance(default, int):
        automatic = name in ("slots", "threads") and word in ("-1", "auto")
        parsed = 0 if automatic else as_count(word)
    elif name not in CHOICES:
        return as_text(value)
    elif "on" in CHOICES[name] and word in (*TRUE_WORDS, *FALSE_WORDS, "-1"):
        parsed = "auto" if word == "-1" else "on" if word in TRUE_WORDS else "off"
    else:
        parsed = word
    _check(name, parsed)
    return parsed
