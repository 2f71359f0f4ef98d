"""A plan as a packing problem: stages that need a home, and pieces that can go anywhere.

Devices are numbered, the CPU first. A stage's core (attention, norms, router, KV cache) goes to its
home. A piece is one expert or FFN projection of a layer, its shared experts, or the output weights.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from layerdeck.hardware.machine import CPU
from layerdeck.memory.instant import stored_sizes
from layerdeck.model.model import Tensor
from layerdeck.model.roles import EXPERT_ROLES, Anchor, Role
from layerdeck.plan.compile import needed_pins
from layerdeck.plan.placement import can_run, lazy_tensor, refused
from layerdeck.plan.plan import Plan, pairs
from layerdeck.tune.speed.bandwidth import bandwidths
from layerdeck.tune.speed.estimate import bytes_per_token, cache_share, crossing_seconds

NEVER = 1 << 62  # the size of something on a device that can't take it
Homes = tuple[tuple[int, int], ...]  # (device, stages) in the engine's order; the CPU has the rest


@dataclass(frozen=True)
class Piece:
    stage: int
    tensors: tuple[Tensor, ...]
    sizes: tuple[int, ...]  # on each device
    read: float  # bytes for each token
    is_expert: bool
    stays_near: bool = False  # a tied output is at its home or on the CPU, where the input is


def _piece_key(tensor: Tensor) -> str | None:
    if tensor.role is Role.DENSE_FFN:
        return tensor.stem.partition(".")[0]
    movable = tensor.role in (*EXPERT_ROLES, Role.SHARED_EXPERTS) or tensor.name == "output.weight"
    return tensor.role.name if movable else None


class Problem:
    def __init__(self, plan: Plan, layer_context: Sequence[int]) -> None:
        """Every pin of the plan is fixed."""
        self.plan = plan
        self.devices = plan.machine.all
        self.stages = plan.stage_count
        speeds = bandwidths(plan.machine)
        self.pace = [1 / speeds[device.name] for device in self.devices]  # seconds a byte
        self.crossing = [crossing_seconds(device) for device in self.devices]
        self.budgets = [device.capacity - device.reserve for device in self.devices]
        self.shared = [n for n, device in enumerate(self.devices) if device.shares_host_memory]
        self.fixed = [0] * len(self.devices)
        self.pinned_away: list[set[int]] = [set() for _ in range(self.stages)]
        self.pieces: list[Piece] = []
        cores = self._sort_tensors()
        self.pinned_devices = {self.number(device) for _, device in plan.pins}
        # Running sums over the stages, for each device as their home.
        self.own, self.spilled, self.seconds = zip(
            *(self._core_sums(n, cores, layer_context) for n in range(len(self.devices))),
            strict=True,
        )

    def number(self, name: str) -> int:
        return [device.name for device in self.devices].index(name)

    def can_be_home(self, number: int) -> bool:
        settings = self.plan.settings
        types = {settings.cache_k.upper(), settings.cache_v.upper()}
        return not settings.kv_offload or types <= self.devices[number].backend.cache_types

    def _sort_tensors(self) -> list[list[Tensor]]:
        plan, model = self.plan, self.plan.model
        sizes = [stored_sizes(model, device.backend) for device in self.devices]
        cores: list[list[Tensor]] = [[] for _ in range(self.stages)]
        grouped: dict[tuple[int, str], list[Tensor]] = defaultdict(list)
        for tensor in (tensor for tensor in model.tensors if not tensor.unused):
            outside = self.stages - 1 if tensor.anchor is Anchor.OUTPUT else 0
            stage = outside if tensor.layer is None else tensor.layer
            if tensor.name in plan.pinned or tensor.anchor is Anchor.INPUT:
                pin = CPU if tensor is lazy_tensor(plan) else plan.pinned.get(tensor.name, CPU)
                self.fixed[self.number(pin)] += sizes[self.number(pin)][tensor.index]
                if tensor.layer is not None:
                    self.pinned_away[stage].add(self.number(pin))
            elif key := _piece_key(tensor):
                grouped[stage, key].append(tensor)
            else:
                cores[stage].append(tensor)
        reads = bytes_per_token(model)
        refusals = [refused(model, device.backend) for device in self.devices]
        for (stage, _), tensors in grouped.items():
            indices = [tensor.index for tensor in tensors]
            on_each = tuple(
                sum(size[index] for index in indices) if unable.isdisjoint(indices) else NEVER
                for size, unable in zip(sizes, refusals, strict=True)
            )
            read = sum(reads[index] for index in indices)
            self.pieces.append(Piece(stage, tuple(tensors), on_each, read, tensors[0].is_expert))
        if (tied := model.tied_embedding) and tied.name not in plan.pinned:
            on_each = tuple(
                size[tied.index] * bool(n)
                if can_run(device.backend, tied, as_output=True)
                else NEVER
                for n, (size, device) in enumerate(zip(sizes, self.devices, strict=True))
            )
            self.pieces.append(Piece(self.stages - 1, (tied,), on_each, tied.nbytes, False, True))
        # What every token reads goes first; and the last layers first, so the slider has the rest.
        self.pieces.sort(key=lambda piece: (piece.is_expert, -piece.stage, piece.tensors[0].name))
        return cores

    def _core_sums(
        self, number: int, cores: list[list[Tensor]], layer_context: Sequence[int]
    ) -> tuple[list[int], list[int], list[float]]:
        plan, backend = self.plan, self.devices[number].backend
        sizes, reads = stored_sizes(plan.model, backend), bytes_per_token(plan.model)
        unable = refused(plan.model, backend)
        own, spilled, seconds = [], [], []
        for tensors, cache in zip(cores, (*layer_context, *[0] * self.stages), strict=False):
            kept = [tensor.index for tensor in tensors if tensor.index not in unable]
            fallen = [tensor for tensor in tensors if tensor.index in unable]
            near = plan.settings.kv_offload
            own.append(sum(sizes[index] for index in kept) + cache * near)
            spilled.append(sum(tensor.nbytes for tensor in fallen) + cache * (not near))
            seconds.append(
                sum(reads[index] for index in kept) * self.pace[number]
                + sum(reads[tensor.index] for tensor in fallen) * self.pace[0]
                + cache * cache_share(plan) * self.pace[number * near]
            )
        return [0, *accumulate(own)], [0, *accumulate(spilled)], [0.0, *accumulate(seconds)]

    def spans(self, homes: Homes) -> list[tuple[int, int, int]]:
        """(device, first stage, end) of each range, the CPU's included."""
        start = self.stages - sum(count for _, count in homes)
        found = [(0, 0, start)]
        for device, count in homes:
            found.append((device, start, start + count))
            start += count
        return found

    def to_plan(self, homes: Homes, targets: Sequence[int]) -> Plan:
        """The plan of a solution, with the slider value that leaves the fewest pins."""
        plan, layers = self.plan, self.plan.model.layer_count
        busy = {*targets, *self.pinned_devices}
        listed = [(device, count) for device, count in homes if count or device in busy]
        home_of = [device for device, first, end in self.spans(homes) for _ in range(first, end)]
        saved = [0] * layers  # pins that the slider saves by covering each layer
        wanted: dict[str, str] = {}
        for piece, target in zip(self.pieces, targets, strict=True):
            if not (piece.stays_near and target):
                wanted |= {tensor.name: self.devices[target].name for tensor in piece.tensors}
            if piece.is_expert:
                saved[piece.stage] += (target != home_of[piece.stage]) - (target != 0)
        gains = [0, *accumulate(saved)]
        slider = gains.index(max(gains))
        placed = replace(
            plan,
            devices=tuple(self.devices[device].name for device, _ in listed),
            shares=tuple(count for _, count in listed),
            cpu_experts=slider,
            pins=pairs(wanted | dict(plan.pins)),
            pipelining=True,
        )
        fitted = {n: d for n, d in needed_pins(placed, slider).items() if n not in plan.pinned}
        return replace(placed, pins=pairs(fitted | dict(plan.pins)), fitted_pins=pairs(fitted))
