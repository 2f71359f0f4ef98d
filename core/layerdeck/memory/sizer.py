"""Confirmed figures: the engine's dry run of a plan, under the names of the real load."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from layerdeck.base.errors import EngineError, InputError
from layerdeck.engine.build import BUILT_IN, Build
from layerdeck.engine.dry_run import DryRunner
from layerdeck.engine.messages import DryRunReport
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.buffers import MAPPED, Buffer, device_of
from layerdeck.memory import companions
from layerdeck.memory.figures import Certainty, Figures, in_device_order
from layerdeck.memory.instant import estimate, real_weights_buffer
from layerdeck.plan.placement import lazy_tensor
from layerdeck.plan.plan import Plan

_KEPT = 48
_CACHE_LAYER = re.compile(r"_l([0-9]+)$")


def _caveats(plan: Plan) -> Iterator[str]:
    if plan.split_mode != "layer":
        yield f"Split mode {plan.split_mode} is sized as whole layers, so it is approximate"
    yield from dict.fromkeys(d.backend.caveat for d in plan.listed if d.backend.caveat)
    on_hexagon = any(device.backend is backends.HEXAGON for device in plan.listed)
    if on_hexagon and hexagon.switched_off(dict(plan.env), "GGML_HEXAGON_RT_REPACK"):
        yield "GGML_HEXAGON_RT_REPACK=0 is not applied; weights are sized as tiled"
    yield from companions.left_out(plan)


def figures_from(plan: Plan, report: DryRunReport) -> Figures:
    model, lazy = plan.model, lazy_tensor(plan)
    static = hexagon.limits(dict(plan.env)).static
    weights: Counter[str] = Counter()
    context = Counter(report.moe_cache)
    chunks: dict[tuple[str, bool], list[int]] = defaultdict(list)
    layer_context = [0] * model.layer_count
    tensor_buffers: dict[str, tuple[str, ...]] = {}
    for dry_name, tensors in report.allocations:
        is_weights = bool(tensors) and tensors[0][0] in model.by_name
        name = real_weights_buffer(plan, dry_name) if is_weights else dry_name
        for tensor, size in tensors:
            if is_weights:
                held_in = MAPPED if lazy and tensor == lazy.name else name
                weights[held_in] += size
                tensor_buffers[tensor] = (*tensor_buffers.get(tensor, ()), held_in)
                continue
            context[name] += size
            if (layer := _CACHE_LAYER.search(tensor)) and int(layer[1]) < model.layer_count:
                layer_context[int(layer[1])] += size
        if (device := plan.machine.find(name)) and device.kind == "npu":
            packs = device.backend is backends.HEXAGON
            whole = [sum(size for _, size in tensors)]
            chunks[name, is_weights] += hexagon.pack(tensors, static) if packs else whole

    compute = Counter(report.compute)
    npus = {device.buffer for device in plan.listed if device.kind == "npu"}
    buffers = [
        Buffer(
            name,
            device_of(name, plan.machine),
            weights[name],
            context[name],
            compute[name],
            tuple(chunks[name, True]) if name in npus else None,
            tuple(chunks[name, False]),
        )
        for name in weights + context + compute
    ]
    return Figures(
        plan,
        Certainty.CONFIRMED,
        in_device_order(buffers, plan),
        tuple(layer_context),
        tensor_buffers,
        flash_attention=report.flash_attention,
        caveats=tuple(_caveats(plan)),
    )


class Sizer:
    """Sizes plans for one build, in a warm worker, and remembers the latest. Thread-safe.

    With `as_fitter`, compute buffers are those that llama-fit-params reports. It reserves logits
    for a whole micro-batch, where llama-server reserves one row for each slot.
    """

    def __init__(
        self, as_fitter: bool = False, build: Build = BUILT_IN, dry_runner: DryRunner | None = None
    ) -> None:
        self.build = build
        self.dry_runner = dry_runner or DryRunner()
        self.runs = 0
        self._as_fitter = as_fitter
        self._known: dict[tuple[Plan, bool], Figures] = {}  # by the plan and `as_fitter`
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.dry_runner.close()

    def for_build(self, build: Build) -> "Sizer":
        """Another build's sizer, on the same warm worker. It shares no figures with this one."""
        return Sizer(self._as_fitter, build, self.dry_runner)

    def remembered(self, plan: Plan) -> Figures | None:
        return self._known.get((plan, self._as_fitter))

    def _size(self, plan: Plan, as_fitter: bool) -> Figures:
        self.runs += 1
        return figures_from(plan, self.build.dry_run(self.dry_runner, plan, as_fitter))

    def confirm(self, plan: Plan) -> Figures:
        """Raises InputError for settings that the engine refuses, EngineError if it fails."""
        if known := self.remembered(plan):
            return known
        as_fitter = self._as_fitter
        figures = self._size(plan, as_fitter)
        beside = companions.size(plan, lambda draft: self._size(draft, as_fitter).buffers)
        figures = replace(
            figures,
            buffers=in_device_order((*figures.buffers, *beside.buffers), plan),
            caveats=(*figures.caveats, *beside.caveats),
            build=self.build,
        )
        with self._lock:
            self._known[plan, as_fitter] = figures
            if len(self._known) > _KEPT:
                del self._known[next(iter(self._known))]
        return figures

    def best_effort(self, plan: Plan, known: Figures | None = None) -> Figures:
        """Confirmed figures or, where the engine can't give them, instant ones that say why."""
        try:
            return self.confirm(plan)
        except (EngineError, InputError) as error:
            return replace(estimate(plan, known), problem=str(error), build=self.build)
