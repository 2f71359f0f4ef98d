"""A model and its metadata in words."""

from layerdeck.base.units import format_count, format_size, plural
from layerdeck.model.gguf import LongArray, Value
from layerdeck.model.model import Model


def format_value(value: Value, limit: int) -> str:
    """One line, cut to a length."""
    if isinstance(value, LongArray):
        text = f"{value.length:,} items"
        if value.first:
            text += f": {format_value(value.first, limit)}"
    elif isinstance(value, list):
        text = ", ".join(format_value(item, limit) for item in value[:limit])
    else:
        text = f"{value:.7g}" if isinstance(value, float) else str(value)
    text = " ".join(text[: limit + 1].splitlines())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def model_facts(model: Model) -> list[str]:
    facts = [model.architecture[:40], model.quant, format_size(model.nbytes)]
    facts.append(plural(model.layer_count, "layer"))
    if model.is_moe:
        facts.append(plural(model.expert_count, "expert"))
        facts.append(
            f"{format_count(model.active_parameters)} of {format_count(model.parameters)} active"
        )
    else:
        facts.append(f"{format_count(model.parameters)} parameters")
    return [fact for fact in facts if fact]
