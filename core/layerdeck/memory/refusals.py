"""What would stop a load, though a dry run doesn't show it or shows it only as a crash."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from layerdeck.memory.figures import Estimate
from layerdeck.memory.notes import Note
from layerdeck.memory.npu_checks import unmappable
from layerdeck.model.shards import file_stamp
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

USE_F16 = ("Use f16", partial(change_settings, cache_k="f16", cache_v="f16"))
_WARM_UP_TOKENS = 2  # The server tries a batch of this many before it serves.


def _cache_types(plan: Plan) -> Iterator[Note]:
    settings = plan.settings
    k, v = settings.cache_k.upper(), settings.cache_v.upper()
    holders = [d for d in plan.listed if d.name in plan.homes[:-1] and settings.kv_offload]
    if unable := [d.name for d in holders if not {k, v} <= d.backend.cache_types]:
        text = f"{', '.join(unable)} can't write a {k}/{v} KV cache, so the engine would abort."
        yield Note("error", text, *USE_F16)
    elif settings.flash_attention == "off" and "Q" in v:
        automatic = partial(change_settings, flash_attention="auto")
        yield Note("error", "A quantized V cache needs flash attention.", "Turn it on", automatic)


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _start_up(plan: Plan) -> Iterator[Note]:
    settings = plan.settings
    if plan.split_mode == "row" and not all(d.backend.splits_rows for d in plan.listed):
        text = "This engine loads split mode row only on SYCL and Hexagon."
        yield Note("error", text, "Split by layer", partial(replace, split_mode="layer"))
    if min(plan.context, settings.batch) < _WARM_UP_TOKENS:
        yield Note("error", "llama-server aborts with a context or a batch of one token.")
    if settings.chat_template_kwargs and not _is_json_object(settings.chat_template_kwargs):
        yield Note("error", 'The template\'s arguments must be a JSON object, such as {"a": 1}.')
    if settings.chat_template_file and not file_stamp(settings.chat_template_file):
        text = f"The chat template {settings.chat_template_file} does not exist."
        yield Note(
            "error", text, "Use the model's", partial(change_settings, chat_template_file="")
        )


def refusals(estimate: Estimate) -> Iterator[Note]:
    yield from _cache_types(estimate.plan)
    yield from _start_up(estimate.plan)
    yield from unmappable(estimate)
