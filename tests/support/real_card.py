"""Plans that were measured on a real card, beside what the estimate makes of them.

An NVIDIA H200 on PCIe 5.0 x16 with 12 GiB free, 16 Xeon cores, and the pinned engine. The model is
Qwen3-30B-A3B Q4_K_M with generated weights. The links are derived from the prompt speeds.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from layerdeck.base.units import MIB
from layerdeck.fit.goals import fit
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import change_settings, new_plan, set_cpu_experts, set_variable
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.experts.guess import guess_use
from layerdeck.speed.prediction import predict_with
from layerdeck.speed.prompt import OFFLOAD_VARIABLE, prompt_seconds
from layerdeck.speed.rates import Speeds

_LONG_PROMPT, _SHORT_PROMPT, _REPLY = 8192, 100, 200


class Row(NamedTuple):
    title: str
    speeds: Speeds
    short_prompt_seconds: float
    micro_batch: int = 512
    load_mode: str = "auto"
    cache_mib: int = 0
    cpu_share: float = 0.0
    threshold: str = ""


ROWS = (
    Row("--fit", Speeds(55, 426), 0.94),
    Row("--fit again", Speeds(63, 501), 0.80),
    Row("the placement alone", Speeds(54, 428), 0.88),
    Row("--fit -ub 2048, offloading from 256", Speeds(58, 1457), 0.43, 2048, threshold="256"),
    Row("--fit -ub 2048 -lm none", Speeds(42, 4996), 0.17, 2048, "none"),
    Row("the placement with -ub 2048 -lm none", Speeds(62, 5396), 0.17, 2048, "none"),
    Row("cache, -ub 2048", Speeds(122, 4556), 0.18, 2048, "none", 6300),
    Row("cache, -ub 4096", Speeds(118, 6326), 0.18, 4096, "none", 5800),
    Row("cache, -ub 4096, CPU share 0.5", Speeds(108, 6256), 0.19, 4096, "none", 5800, 0.5),
    Row("cache, -ub 1024", Speeds(130, 3134), 0.18, 1024, "none", 6475),
)


def start() -> Plan:
    card = Device("CUDA0", 11764 * MIB, bandwidth=4800, link=45, mapped_link=9)
    machine = Machine(Device(CPU, 128 * 1024 * MIB, bandwidth=144), (card,))
    return new_plan(open_sample("Qwen3-30B"), machine, Settings(context=32768))


def _sized(row: Row, sizer: Sizer) -> Estimate:
    plan = change_settings(start(), micro_batch=row.micro_batch, load_mode=row.load_mode)
    if row.cache_mib:
        plan = set_cpu_experts(plan, plan.model.layer_count)
        cache = {"moe_cache_mib": row.cache_mib, "moe_cache_cpu_share": row.cpu_share}
        return sizer.estimate(change_settings(plan, **cache))
    placed = fit(sizer, plan).figures
    return replace(placed, plan=set_variable(placed.plan, OFFLOAD_VARIABLE, row.threshold))


class Ratios(NamedTuple):
    """The estimate over the measured speed."""

    generation: float
    prompt: float
    short_prompt: float


def ratios(sizer: Sizer) -> Iterator[tuple[Row, Ratios]]:
    for row in ROWS:
        sized = _sized(row, sizer)
        plan, context = sized.plan, sized.layer_context
        generation = predict_with(sized, guess_use(plan), _REPLY // 2).speed.likely
        long = 1 / prompt_seconds(plan, context, _LONG_PROMPT // 2)
        short = prompt_seconds(plan, context, tokens=_SHORT_PROMPT) * _SHORT_PROMPT
        measured = row.speeds
        found = generation / measured.generation, long / measured.prompt
        yield row, Ratios(*found, row.short_prompt_seconds / short)


def measured_like(plan: Plan) -> Row | None:
    """The row with this plan's levers, and a cache within 2% of its own."""
    settings = plan.settings
    for row in ROWS:
        levers = (settings.micro_batch, settings.load_mode, settings.moe_cache_cpu_share)
        is_as_large = abs(settings.moe_cache_mib - row.cache_mib) <= 0.02 * row.cache_mib
        if levers == (row.micro_batch, row.load_mode, row.cpu_share) and is_as_large:
            return row
    return None
