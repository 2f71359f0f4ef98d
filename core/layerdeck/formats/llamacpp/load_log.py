"""Reads buffer sizes from llama.cpp's log, line by line or pasted whole.

Mirrors llama-model.cpp: *::load_tensors; llama-context.cpp: *::llama_context, *::sched_reserve
"""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field

from layerdeck.base.units import MIB
from layerdeck.hardware.buffers import PARTS, Buffer, Owner, device_of
from layerdeck.hardware.machine import CPU, MAX_DEVICES, Machine

_SIZE = re.compile(r"(buffer|MoE cache) size *= *([0-9]{1,12}(?:[.,][0-9]{1,6})?) *MiB")
_HEAD = re.compile(
    r": +([A-Za-z][^ ]{1,80}) +(model|KV|RS|compute|rotation|LoRA|DSV4 \w+ state|) *$"
)
_PART_BY_KIND = {"model": "weights", "": "weights", "LoRA": "weights", "compute": "compute"}
_MARK = re.compile(
    r"(?P<model>loaded meta data with)"
    r"|(?P<context>constructing llama_context|creating MTP draft context)"
    r"|(?P<reserved>reserve took|graph (?:nodes|splits) *=)"
    r"|(?P<projector>(?:clip|mtmd)_model_loader:)"
    r"|using (?P<projector_device>\S{1,80}) backend"
    r"|load_hparams: model size: +(?P<projector_mib>[0-9]{1,12}(?:\.[0-9]{1,6})?) MiB"
    r"|creating a Meta device \D{1,40}(?P<card_count>[0-9]{1,2}) devices"
    r"|: - device [0-9]{1,2}: (?P<card>\w{1,40})"
    r"|using device RPC(?:[0-9]{1,2}|\[\S{1,300}\]) \((?P<endpoint>[^\s)]{1,300})\)"
)
# The setting is logged first. On "auto", the result of the engine's own trial follows.
_FLASH_ATTENTION = re.compile(
    r"(?:flash_attn += |Flash Attention (?:was auto, set to )?)(enabled|disabled|not supported)"
)
_RESERVED_BY_A_CONTEXT = re.compile(r"(sched_reserve|llama_\w{1,40}): ")
_REMOTE = re.compile(r"RPC([0-9]{0,2})\[(.*)\]")
_MOST_CONTEXTS = 4  # of a model and its drafts that can be alive together


def parse_line(line: str) -> tuple[str, str, int] | None:
    """(buffer, part, bytes) if the line gives a size."""
    size = _SIZE.search(line)
    head = size and _HEAD.search(line[: size.start()][-200:])
    if not size or not head:
        return None
    part = "context" if size[1] == "MoE cache" else _PART_BY_KIND.get(head[2], "context")
    return head[1], part, round(float(size[2].replace(",", ".")) * MIB)


def parse_flash_attention(text: str) -> bool | None:
    """Whether flash attention is on, if the text says."""
    found = _FLASH_ATTENTION.search(text)
    return found[1] == "enabled" if found else None


@dataclass
class _Context:
    cache: Counter[str] = field(default_factory=Counter)
    expert_cache: Counter[str] = field(default_factory=Counter)
    compute: dict[str, int] = field(default_factory=dict)
    reserved: bool = False  # its first list of compute buffers is complete


@dataclass
class _Load:
    """One model file and its contexts, by buffer."""

    weights: Counter[str] = field(default_factory=Counter)
    adapters: Counter[str] = field(default_factory=Counter)
    contexts: list[_Context] = field(default_factory=list)
    any_weights: bool = False

    @property
    def is_dry_run(self) -> bool:
        return bool(self.weights) and not self.any_weights


@dataclass
class _Projector:
    device: str = CPU
    weights: int = 0
    compute: dict[str, int] = field(default_factory=dict)


class LoadLog:
    """Adds up one log's buffers. A fitter's dry runs, which have no weights, are passed over.

    One thread may feed it while another reads it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loads = [_Load()]
        self._projector: _Projector | None = None
        self._card_count = 0
        self._cards: list[str] = []
        self._endpoints: list[str] = []  # of the RPC devices, in their order
        self.tensor_split = False

    @property
    def in_dry_run(self) -> bool:
        return self._loads[-1].is_dry_run

    @property
    def owner(self) -> Owner:
        """Of what is being loaded at this point of the log."""
        if self._projector:
            return Owner.PROJECTOR
        is_second = len(self._loads) > 1 or len(self._loads[0].contexts) > 1
        return Owner.DRAFT if is_second else Owner.MODEL

    def feed(self, line: str) -> None:
        with self._lock:
            if found := parse_line(line):
                self._add(line, *found)
            elif mark := _MARK.search(line):
                self._follow(mark)

    def _begin_load(self) -> None:
        last = self._loads[-1]
        if last.is_dry_run or not (last.weights or last.contexts):
            self._loads.pop()
        if not self._loads:
            self._projector = None  # A server measures it first, and loads it after the model.
        self._loads.append(_Load())

    def _follow(self, mark: re.Match[str]) -> None:
        contexts = self._loads[-1].contexts
        value = mark[mark.lastgroup or 0]
        match mark.lastgroup:
            case "model":
                self._begin_load()
            case "context" if not contexts or contexts[-1] != _Context():
                contexts.append(_Context())
            case "reserved" if contexts and contexts[-1].compute:
                contexts[-1].reserved = True
            case "card_count":
                self.tensor_split = True
                self._card_count, self._cards = min(int(value), MAX_DEVICES), []
            case "card" if len(self._cards) < self._card_count:
                self._cards.append(value)
            case "endpoint" if value not in self._endpoints:
                self._endpoints.append(value)
            case "projector" | "projector_device" | "projector_mib":
                projector = self._projector = self._projector or _Projector()
                if mark.lastgroup == "projector_device":
                    projector.device = value
                elif mark.lastgroup == "projector_mib":
                    # A file with two encoders gives its whole size for each.
                    projector.weights = round(float(value) * MIB)

    def _add(self, line: str, name: str, part: str, size: int) -> None:
        self.tensor_split = self.tensor_split or name.startswith("Meta(")
        if " LoRA buffer" in line:
            self._loads[-1].adapters[name] += size
        elif part == "weights":
            if self._loads[-1].contexts:
                self._begin_load()
            load = self._loads[-1]
            load.weights[name] += size
            load.any_weights = load.any_weights or size > 0
        elif part == "context":
            contexts = self._loads[-1].contexts
            if not contexts or contexts[-1].compute:
                contexts.append(_Context())
            cache = contexts[-1].expert_cache if "MoE cache" in line else contexts[-1].cache
            cache[name] += size
        elif "compute_meta" in line or (
            self._projector and not _RESERVED_BY_A_CONTEXT.search(line)
        ):
            self._projector = self._projector or _Projector()
            self._projector.compute[name] = max(size, self._projector.compute.get(name, 0))
        else:
            self._reserve(name, size)

    def _reserve(self, name: str, size: int) -> None:
        """A later reserve prints a context's compute buffers anew, without saying whose."""
        load = self._loads[-1]
        if not load.contexts:
            load.contexts.append(_Context())
        latest = load.contexts[-1]
        latest.reserved = latest.reserved or name in latest.compute
        owner = latest
        if latest.reserved and not load.is_dry_run:
            recent = [c for one in self._loads[-2:] for c in one.contexts[-_MOST_CONTEXTS:]]
            holders = [context for context in recent if name in context.compute]
            owner = min(holders, key=lambda c: abs(c.compute[name] - size), default=latest)
        owner.compute[name] = size

    def _sizes(self) -> dict[tuple[Owner, str], Counter[str]]:
        """The parts of each owner's buffers."""
        sizes: dict[tuple[Owner, str], Counter[str]] = {}

        def add(owner: Owner, part: str, by_name: dict[str, int]) -> None:
            for name, size in by_name.items():
                sizes.setdefault((owner, name), Counter())[part] += size

        for position, load in enumerate(load for load in self._loads if not load.is_dry_run):
            owner = Owner.DRAFT if position else Owner.MODEL
            add(owner, "weights", load.weights)
            add(Owner.ADAPTER, "weights", load.adapters)
            for context in load.contexts:
                add(owner, "context", context.cache)
                add(Owner.EXPERT_CACHE, "context", context.expert_cache)
                add(owner, "compute", context.compute)
                owner = Owner.DRAFT  # A model's second context drafts for its first.
        if projector := self._projector:
            if projector.weights:
                add(Owner.PROJECTOR, "weights", {projector.device: projector.weights})
            add(Owner.PROJECTOR, "compute", projector.compute)
        return sizes

    def split_cards(self, machine: Machine) -> list[str]:
        """The cards of a tensor split: those that the log names, or else the machine's."""
        count = self._card_count or len(machine.devices) or 1
        for names in (self._cards, machine.default_order()):
            if len(names) >= count:
                return list(names[:count])
        return [f"card {number}" for number in range(1, count + 1)]

    def devices_of(self, buffer: str, machine: Machine) -> list[str]:
        """A tensor split logs one size, the largest of its cards', which then stands for each."""
        if buffer.startswith("Meta("):
            return self.split_cards(machine)
        device = device_of(buffer, machine)
        remote = _REMOTE.fullmatch(device)
        if remote is None:
            return [device]
        # The number in an RPC buffer's name counts the devices of its own server alone.
        first = self._endpoints.index(remote[2]) if remote[2] in self._endpoints else 0
        return [f"RPC{first + int(remote[1] or 0)}"]

    def owned_buffers(self, machine: Machine) -> tuple[Buffer, ...]:
        """The model's buffers, and apart from them those of a draft, a projector or an adapter."""
        with self._lock:
            sizes = self._sizes()
        return tuple(
            Buffer(name, device, parts["weights"], parts["context"], parts["compute"], owner=owner)
            for (owner, name), parts in sizes.items()
            for device in self.devices_of(name, machine)
        )

    def buffers(self, machine: Machine) -> tuple[Buffer, ...]:
        """One for each name and device, whoever its parts belong to."""
        sums: dict[tuple[str, str], Counter[str]] = {}
        for buffer in self.owned_buffers(machine):
            parts = sums.setdefault((buffer.name, buffer.device), Counter())
            parts.update({part: getattr(buffer, part) for part in PARTS})
        return tuple(
            Buffer(name, device, parts["weights"], parts["context"], parts["compute"])
            for (name, device), parts in sums.items()
        )
