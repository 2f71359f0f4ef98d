"""What a log tells of the machine, the model and the settings.

Mirrors llama-context.cpp: llama_context::llama_context; server-context.cpp: load_model
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB, MIB
from layerdeck.plan.settings import parse_setting
from layerdeck.plan.speculation import MTP

_NUMBER = "[0-9]{1,12}"
_NAME = r"(?P<name>[A-Za-z][A-Za-z0-9-]{0,30}(?::[0-9]{1,2})?(?:\[\S{1,80}\])?)"
_USING = re.compile(
    rf"using device {_NAME} \((?P<about>.{{0,200}})\) - (?P<free>{_NUMBER}) MiB free"
)
_LISTED = re.compile(
    rf"  (?:- )?{_NAME} *: (?P<about>.{{0,200}}) \({_NUMBER} MiB, (?P<free>{_NUMBER}) MiB free\)"
)
_CARD_KIND = re.compile(r"ggml_cuda_init: found [0-9]+ (\w{1,8}) devices")
_CARD = re.compile(rf"Device ([0-9]{{1,2}}): ([^,]{{1,100}}), .{{0,100}}VRAM: ({_NUMBER}) MiB")
_BUILD = re.compile(r"\bbuild(?:_info)?:? +b?([0-9]{1,6})(?: \(\w{1,40}\) with|-\w)")
_MODEL = re.compile(r"(?:loading model|local path|failed to load model,?) '(.{1,1000})'")
_HEADER = re.compile(rf"key-value pairs and {_NUMBER} tensors from (.{{1,1000}}) \(version")
_ARCHITECTURE = re.compile(r"(?:print_info|print_meta): arch += (\S{1,60})")
_FILE_SIZE = re.compile(rf"(?:file|model) size += ({_NUMBER}\.[0-9]{{1,4}}) (MiB|GiB) \(")
_OFFLOADED = re.compile(r"offloaded ([0-9]{1,4})/[0-9]{1,4} layers")
_REPEATING = re.compile(r"offloading ([0-9]{1,4}) repeating layers")
_CONTEXT_VALUE = re.compile(r"(?:llama_context|_with_model|_from_model): (\w{1,20}) += (\w{1,12})")
_CONTEXT_SETTINGS = {
    "n_ctx": "context",
    "n_batch": "batch",
    "n_ubatch": "micro_batch",
    "n_seq_max": "slots",
    "kv_unified": "kv_unified",
    "flash_attn": "flash_attention",
}
_SLOTS = re.compile(rf"n_slots = ({_NUMBER}), n_ctx_slot = ({_NUMBER}), kv_unified = '(\w+)'")
_CACHE_TYPES = re.compile(r", K \((\w{1,12})\):.{1,40}, V \((\w{1,12})\):")
_LOAD_MODE = re.compile(r"take a while\.\.\. \((mmap|load_mode) = ([\w+]{1,20})")
_EXPERT_CACHE = re.compile(rf"MoE cache size = +({_NUMBER})")
_COPIES = re.compile(r"(?:n_copies|sched copies) ?= ?([0-9]{1,2})")
_WINDOW = re.compile(rf"ggml-hex: (HTP\S{{1,5}}) op batching: .* vmem ({_NUMBER})")
_RATE = r"([0-9]{1,6}\.[0-9]{1,3})"
_SPEED = re.compile(rf"eval time = .*, +{_RATE} tokens per second|Generate:\S+ \({_RATE}T/s")
_COMPANIONS = {
    "draft_model": re.compile(r"(?:loading|failed to load) draft model,? '(.{1,1000})'"),
    "projector": re.compile(r"(?:loaded|failed to load) multimodal model, '(.{1,1000})'"),
    "loras": re.compile(r"loading lora adapter from '(.{1,1000})'"),
}


@dataclass
class LoggedDevice:
    description: str = ""
    free: int | None = None  # before the load
    total: int | None = None


@dataclass
class Facts:
    """Each is the first that the log gives, since a draft's come later."""

    build: int | None = None
    devices: dict[str, LoggedDevice] = field(default_factory=dict)
    in_use: list[str] = field(default_factory=list)  # in the engine's order
    model: str = ""
    architecture: str = ""
    weights: int | None = None  # bytes in the model's files
    gpu_layers: int | None = None  # as -ngl counts them today, with the output
    settings: dict[str, Any] = field(default_factory=dict)
    is_self_fitted: bool = False  # The server's own --fit had a say.
    pipeline_copies: int = 1
    windows: dict[str, int] = field(default_factory=dict)  # what each NPU session maps at once
    speed: float | None = None  # tokens a second, of the last reply
    _card_kind: str = "CUDA"
    _headers: int = 0

    def forget_dry_run(self) -> None:
        """A fitter's trial has told settings and layers that the real load need not have."""
        self.settings.clear()
        self.gpu_layers, self._headers = None, 0

    def feed(self, line: str) -> None:
        self._feed_machine(line)
        self._feed_model(line)
        self._feed_companions(line)
        self._feed_run(line)
        if self._headers <= 1:
            self._feed_placement(line)
            self._feed_settings(line)

    def _set(self, name: str, value: object) -> None:
        with suppress(InputError):  # A fork's own value leaves the setting untold.
            self.settings.setdefault(name, parse_setting(name, value))

    def _feed_machine(self, line: str) -> None:
        if "MiB free" in line and (found := _USING.search(line) or _LISTED.search(line)):
            name, is_used = found["name"], found.re is _USING
            if self._headers > 1 and name in self.devices:
                return  # By the time of a draft, the model has taken its share.
            device = self.devices.setdefault(name, LoggedDevice())
            device.description = found["about"].split(") (")[0]
            # An NPU reports no memory unless it is told a figure to report.
            is_unreported = name.startswith("HTP") and found["free"] == "0"
            device.free = None if is_unreported else int(found["free"]) * MIB
            if is_used and name not in self.in_use and self._headers <= 1:
                self.in_use.append(name)
        elif found := _CARD_KIND.search(line):
            self._card_kind = found[1]
        elif found := _CARD.search(line):
            device = self.devices.setdefault(self._card_kind + found[1], LoggedDevice(found[2]))
            device.total = int(found[3]) * MIB
        elif "build" in line and (found := _BUILD.search(line)):
            self.build = int(found[1])

    def _feed_run(self, line: str) -> None:
        if "fitting params to device memory" in line:
            self.is_self_fitted = True
        elif found := _COPIES.search(line):
            self.pipeline_copies = int(found[1])
        elif found := _WINDOW.search(line):
            self.windows[found[1]] = int(found[2])
        elif "prompt eval" not in line and (found := _SPEED.search(line)):
            self.speed = float(found[1] or found[2]) or None

    def _feed_model(self, line: str) -> None:
        if found := _HEADER.search(line):
            self._headers += 1
            if self._headers == 1:
                self.model = found[1]
        elif found := _MODEL.search(line):
            # A model from the hub is announced by its name, and then by its path.
            if not self.model or "local path" in line:
                self.model = found[1]
        elif found := _ARCHITECTURE.search(line):
            self.architecture = self.architecture or found[1]
        elif (found := _FILE_SIZE.search(line)) and self.weights is None:
            self.weights = round(float(found[1]) * (GIB if found[2] == "GiB" else MIB))

    def _feed_companions(self, line: str) -> None:
        if "creating MTP draft context" in line or "failed to create MTP context" in line:
            self._set("speculation", MTP)
        for name, pattern in _COMPANIONS.items():
            if found := pattern.search(line):
                self._set(name, found[1])

    def _feed_placement(self, line: str) -> None:
        if found := _REPEATING.search(line):
            # Older builds leave the output out of their count, but all count the blocks alike.
            self.gpu_layers = int(found[1]) + 1
        elif (found := _OFFLOADED.search(line)) and (self.gpu_layers is None or found[1] == "0"):
            self.gpu_layers = int(found[1])

    def _feed_settings(self, line: str) -> None:
        if (found := _CONTEXT_VALUE.search(line)) and found[1] in _CONTEXT_SETTINGS:
            self._set(_CONTEXT_SETTINGS[found[1]], found[2])
        elif found := _CACHE_TYPES.search(line):
            self._set("cache_k", found[1])
            self._set("cache_v", found[2])
        elif found := _LOAD_MODE.search(line):
            mode = {"true": "auto", "mmap": "auto", "false": "none"}.get(found[2], found[2])
            self._set("load_mode", mode)
        elif found := _SLOTS.search(line):
            slots, each, is_unified = int(found[1]), int(found[2]), found[3] == "true"
            self._set("slots", slots)
            self._set("kv_unified", is_unified)
            self._set("context", each if is_unified else each * slots)
        elif found := _EXPERT_CACHE.search(line):
            self._set("moe_cache_mib", int(found[1]) + 1)  # The log's figure is rounded down.
        elif "using full-size SWA cache" in line:
            self._set("swa_full", True)
