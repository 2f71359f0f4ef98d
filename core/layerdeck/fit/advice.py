"""The one change that would speed generation up most, by the speed estimate."""

from typing import NamedTuple

from layerdeck.base.cancel import Check
from layerdeck.fit.levers import Scope
from layerdeck.fit.space import Candidate, Space
from layerdeck.hardware.cores import cores_here
from layerdeck.hardware.machine import CPU
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import nominal_host_bandwidth
from layerdeck.speed.prediction import Prediction, predict_with, uses_for_ranking

_FAST_RAM, _FAST_RAM_TITLE = 96, "two channels of DDR5-6000"  # in GB/s
_WORTH_SAYING = 0.05
_WORTH_NEW_RAM = 1.2
_MOST_FROM_RAM = 3  # Beyond this, it is the cores that were measured and not the RAM.


class Suggestion(NamedTuple):
    text: str
    plan: Plan | None = None  # None where no setting can do it


def _predictions(space: Space, depth: int, check: Check) -> list[tuple[Candidate, Prediction]]:
    """The user's own plan comes first."""
    candidates = space.candidates()
    uses = uses_for_ranking([candidate.plan for candidate in candidates], check)
    return [
        (candidate, predict_with(candidate.sized, use, depth))
        for candidate, use in zip(candidates, uses, strict=True)
    ]


def _with_fast_ram(plan: Plan, now: Prediction) -> float:
    """The factor by which generation would gain. It is 1 where the RAM can't be bettered so."""
    cpu = plan.machine.cpu
    if any(device.shares_host_memory for device in plan.listed) or (
        cpu.virtual and not cpu.bandwidth
    ):
        return 1.0
    faster = min(max(_FAST_RAM / (cpu.bandwidth or nominal_host_bandwidth()), 1), _MOST_FROM_RAM)
    total = now.parts.time.total
    return total / (total - now.parts.devices[CPU] * (1 - 1 / faster))


def best_single_change(sizer: Sizer, plan: Plan, depth: int, check: Check) -> Suggestion:
    """What would speed generation up most, be it a setting or the RAM."""
    scope = Scope(sizer.build, cores_here(), (), cache_types=("f16",), has_runs=False)
    space = Space(sizer, plan, scope, check)
    predictions = _predictions(space, depth, check)
    _, now = predictions[0]
    best, then = max(predictions, key=lambda pair: pair[1].speed.likely)
    gain, of_ram = then.speed.likely / now.speed.likely, _with_fast_ram(plan, now)
    setting = None
    if gain > 1 + _WORTH_SAYING and not space.refusal(best):
        setting = Suggestion(f"Predicted: {gain - 1:+.0%} with {space.title(best)}.", best.plan)
    if of_ram > max(gain, _WORTH_NEW_RAM):
        text = (
            f"Slow RAM costs most: {_FAST_RAM_TITLE} would give about {of_ram - 1:+.0%}. Check "
            "that XMP or EXPO is on, and that both channels are filled."
        )
        return Suggestion(f"{text} {setting.text}", setting.plan) if setting else Suggestion(text)
    return setting or Suggestion(
        "No single setting is predicted to gain much. The tuner measures them."
    )
