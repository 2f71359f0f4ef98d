"""A plan's speeds against those of llama.cpp left to itself."""

from contextlib import suppress

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError
from layerdeck.fit.choice import left_to_itself
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.speed.prediction import predict_with
from layerdeck.speed.rates import Speeds


def speeds_left_to_itself(
    sizer: Sizer, plan: Plan, check: Check = never_cancelled
) -> Speeds | None:
    """For the plan's model, context and companions. None if they would have no room."""
    with suppress(EngineError, InputError):
        alone = left_to_itself(sizer, sizer.on_machine_now(plan), check)
        return predict_with(alone, None).speeds if alone else None
    return None


def times(speed: float, other: float) -> str:
    ratio = speed / other
    return f"{ratio:.{int(ratio < 10)}f}×"


def against_llama_cpp(speeds: Speeds, alone: Speeds) -> str:
    generation, prompt = map(times, speeds, alone)
    return f"{generation} and {prompt} the speed of llama.cpp left to itself"
