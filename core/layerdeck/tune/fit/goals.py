"""Fit towards a goal, what it changed, and the ways out when nothing fits."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import format_ranges, format_size
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.groups import describe, of_tensors
from layerdeck.plan.plan import Plan
from layerdeck.tune.fit.placement import Check, best_placement
from layerdeck.tune.speed.estimate import prompt_seconds

GOALS = {
    "generation": "Fastest generation",
    "prompt": "Fastest prompt processing",
    "context": "Longest context",
}
_MICRO_BATCHES = (512, 1024, 2048, 4096, 8192)
_WORTHWHILE = 1.05  # a larger micro-batch costs generation speed, so it must win by this much
_CONTEXT_STEP = 256
Attempt = Callable[[Plan], Figures]


@dataclass(frozen=True)
class Fitted:
    figures: Figures  # confirmed; of the nearest miss if nothing fits
    changes: tuple[str, ...]
    ways_out: tuple[tuple[str, Plan], ...] = ()  # each is fitted and confirmed

    @property
    def shortfall(self) -> str:
        over = [(name, usage) for name, usage in self.figures.usage.items() if usage.overflows]
        parts = (
            f"{'host memory' if n == CPU else n} is {format_size(-u.spare)} over" for n, u in over
        )
        return f"Nothing fits: at best, {' and '.join(parts)}." if over else ""


def _longest(plan: Plan, top: int, attempt: Attempt) -> Figures | None:
    """The longest context up to `top` at which the attempt fits, to within 2%."""
    best, low, high, context = None, 0, top, top
    while context > low:
        figures = attempt(change_settings(plan, context=context))
        best, low, high = (figures, context, high) if figures.fits else (best, low, context)
        middle = (low + high) // 2 // _CONTEXT_STEP * _CONTEXT_STEP
        context = middle if high - low > low // 50 else low
    return best


def _for_prompts(plan: Plan, attempt: Attempt) -> Figures:
    best = None
    sizes = [size for size in _MICRO_BATCHES if size <= plan.context] or [plan.settings.micro_batch]
    for size in sizes:
        figures = attempt(change_settings(plan, micro_batch=size))
        if best and not (
            figures.fits and prompt_seconds(figures.plan) * _WORTHWHILE < prompt_seconds(best.plan)
        ):
            break
        best = figures
    assert best
    return best


def _for_context(sizer: Sizer, plan: Plan, check: Check) -> Figures:
    """Experts make room for the cache, but no more layers leave their devices than must."""
    shortest = best_placement(sizer, change_settings(plan, context=_CONTEXT_STEP), check)
    allowed = shortest.plan.homes.count(CPU)
    top = plan.model.trained_context * (1 if plan.settings.unified else plan.settings.slots)
    found = _longest(
        plan, max(top, plan.context), lambda p: best_placement(sizer, p, check, allowed)
    )
    return found or shortest


def _ways_out(plan: Plan, missed: Figures, attempt: Attempt) -> Iterator[tuple[str, Plan]]:
    if missed.excess > sum(buffer.context + buffer.compute for buffer in missed.buffers):
        return  # the weights alone are too much
    if shorter := _longest(plan, plan.context - _CONTEXT_STEP, attempt):
        yield f"Context {shorter.plan.context:,}", shorter.plan
    settings = plan.settings
    flash = "auto" if settings.flash_attention == "off" else settings.flash_attention
    caches = [
        (
            f"KV cache {kind}",
            change_settings(plan, cache_k=kind, cache_v=kind, flash_attention=flash),
        )
        for kind in ("q8_0", "q4_0")
        if kind != settings.cache_k
    ]
    batches = [
        (f"Micro-batch {size}", change_settings(plan, micro_batch=size))
        for size in (2048, 512, 256, 128)
        if size < settings.micro_batch
    ]
    for options in (caches, batches):
        for label, changed in options:
            with suppress(InputError, EngineError):  # some models refuse a quantized cache
                if (figures := attempt(changed)).fits:
                    yield label, figures.plan
                    break


def _changes(before: Plan, after: Plan) -> Iterator[str]:
    for label, old, new in (
        ("Context", before.context, after.context),
        ("Micro-batch", before.settings.micro_batch, after.settings.micro_batch),
        ("Split mode", before.split_mode, after.split_mode),
        ("Experts on CPU", before.cpu_experts, after.cpu_experts),
    ):
        if old != new:
            yield f"{label}: {old} → {new}."
    if before.homes != after.homes:
        homes = after.homes[:-1]
        ranges = (
            f"{format_ranges(n for n, home in enumerate(homes) if home == name)} on {name}"
            for name in dict.fromkeys(homes)
        )
        yield f"Layers {', '.join(ranges)}."
    if set(before.hand_pins) - set(after.pins):
        yield "Released the pins."
    for name in (*after.devices, CPU) if after.pins != before.pins else ():
        if tensors := [after.model.by_name[t] for t, device in after.fitted_pins if device == name]:
            yield f"{describe(after.model, of_tensors(tensors))} on {name}."


def fit(
    sizer: Sizer,
    plan: Plan,
    goal: str = "generation",
    unpin: bool = False,
    check: Check = lambda: None,
) -> Fitted:
    """Only the `context` goal changes the context, and only `prompt` the micro-batch."""
    if goal not in GOALS:
        raise InputError(f"The goal is one of {', '.join(GOALS)}, not {goal!r}.")
    free = replace(plan, pins=()) if unpin else plan

    def attempt(candidate: Plan) -> Figures:
        return best_placement(sizer, candidate, check)

    if goal == "context":
        figures = _for_context(sizer, free, check)
    else:
        figures = _for_prompts(free, attempt) if goal == "prompt" else attempt(free)
    ways_out = () if figures.fits else tuple(_ways_out(free, figures, attempt))
    return Fitted(figures, tuple(_changes(plan, figures.plan)), ways_out)
