"""Why a model that loaded is slow: what Fit would do otherwise, and what that would gain."""

from dataclasses import replace
from typing import NamedTuple

from layerdeck.base.cancel import Check
from layerdeck.base.units import GIB, format_size, plural
from layerdeck.fit.against import times
from layerdeck.fit.choice import seconds_for
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL, Fitted
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.ownership import with_default_levers
from layerdeck.speed.prediction import predict
from layerdeck.speed.rates import REQUEST

_WORTH_CHANGING = 1.15
_UNUSED_ROOM = GIB


class Faster(NamedTuple):
    fitted: Fitted[Figures]
    why: str


def fit_afresh(sizer: Sizer, logged: Figures, check: Check) -> Fitted[Figures]:
    start = with_default_levers(logged.plan)
    return fit_for_build(sizer, start, DEFAULT_GOAL, unpin=True, check=check)


def _reasons(logged: Figures, better: Figures) -> list[str]:
    before, after = logged.plan, better.plan
    on_cpu = before.homes[:-1].count(CPU)
    found = []
    if on_cpu > after.homes[:-1].count(CPU):
        found.append(f"{plural(on_cpu, 'whole layer')} on the CPU, with attention and KV cache")
    spare = {name: logged.usage[name].spare for name in before.machine.names}
    unused = [f"{format_size(n)} on {name}" for name, n in spare.items() if n > _UNUSED_ROOM]
    if unused and better.usage[CPU].weights < logged.usage[CPU].weights:
        found.append(f"unused room ({', '.join(unused)})")
    if after.settings.micro_batch > before.settings.micro_batch:
        found.append(f"a micro-batch of only {before.settings.micro_batch}")
    if before.maps_weights and not after.maps_weights:
        found.append("weights that the card has to fetch from a mapped file")
    return found


def if_faster(logged: Figures, fitted: Fitted[Figures], check: Check) -> Faster | None:
    """None unless the other plan gains more than the estimate may be off by."""
    better = fitted.figures
    now, then = (seconds_for(REQUEST, figures, check) for figures in (logged, better))
    if not fitted.accepted or now < _WORTH_CHANGING * then:
        return None
    replies, prompts = map(times, predict(better).speeds, predict(logged).speeds)
    reasons = "; ".join(_reasons(logged, better)) or "its placement"
    why = (
        f"It is slower than it need be, for {reasons}. By estimate, the plan below gives {replies} "
        f"the speed in replies and {prompts} in prompts."
    )
    return Faster(replace(fitted, ways_out=()), why)
