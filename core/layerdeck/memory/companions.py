"""What is loaded beside the model: a vision projector and a draft model."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from layerdeck.base.errors import EngineError, InputError
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.instant import stored_sizes
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.settings import Settings
from layerdeck.plan.spec import ALL_EXPERTS_RULE, LoadSpec, Override, cpu_experts_rules

# Settings that change memory in ways that we don't size, and how to say so.
_UNSIZED = {
    "loras": "LoRA adapters are left out",
    "scaled_loras": "LoRA adapters are left out",
    "control_vectors": "Control vectors are left out",
    "scaled_control_vectors": "Control vectors are left out",
    "embedding": "Embedding mode needs a larger compute buffer than shown",
    "reranking": "Embedding mode needs a larger compute buffer than shown",
    "backend_sampling": "Sampling on the device needs a larger compute buffer than shown",
    "draft_hub": "The hub draft model is left out",
    "projector_url": "The projector at a URL is left out",
    "metadata_overrides": "--override-kv is not applied to these figures",
    "extra_shards": "Extra --shard files are left out",
    "context_per_slot": "--kv-unified-per-slot is not applied to these figures",
}
_LEFT_OUT_OF = {
    Owner.PROJECTOR: "The projector's compute buffer is left out",
    Owner.DRAFT: "Logits for the drafted tokens are left out",
}


def left_out(plan: Plan) -> list[str]:
    caveats = [caveat for name, caveat in _UNSIZED.items() if getattr(plan.settings, name)]
    if "draft-mtp" in plan.settings.speculation:
        caveats.append("The MTP draft layers and their cache are left out")
    return list(dict.fromkeys(caveats))


def _projector(plan: Plan) -> list[Buffer]:
    chosen = plan.settings.projector_device
    offloaded = plan.settings.projector_offload and plan.listed and chosen != "none"
    device = (plan.machine.find(chosen) or plan.listed[0]) if offloaded else plan.machine[CPU]
    weights = sum(stored_sizes(open_file(plan.settings.projector), device.backend))
    return [Buffer(device.buffer, device.name, weights)]


def _draft_rules(settings: Settings) -> tuple[Override, ...]:
    rules = []
    for text in settings.draft_overrides:
        pattern, _, buffer = text.rpartition("=")
        rules.append(Override(pattern, buffer))
    if settings.draft_cpu_moe:
        rules.append(ALL_EXPERTS_RULE)
    return (*rules, *cpu_experts_rules(settings.draft_cpu_experts))


def draft_plan(plan: Plan) -> Plan:
    """The draft model's own plan: the main one's settings, under those for the draft."""
    main = plan.settings
    settings = replace(
        main,
        context=main.draft_context or plan.context,
        micro_batch=main.draft_micro_batch or main.micro_batch,
        cache_k=main.draft_cache_k,
        cache_v=main.draft_cache_v,
        moe_cache_mib=0,
    )
    devices = tuple(name for name in main.draft_devices or plan.devices if name.lower() != "none")
    spec = LoadSpec(
        devices=devices,
        n_gpu_layers=-1 if main.draft_gpu_layers is None else main.draft_gpu_layers,
        tensor_split=plan.shares if devices == plan.devices else (),
        overrides=_draft_rules(main),
        settings=settings,
        env=plan.env,
    )
    return resolve(spec, open_file(main.draft_model), plan.machine)


class Companions(NamedTuple):
    buffers: list[Buffer]
    caveats: list[str]  # what those figures leave out


def size(plan: Plan, dry_run: Callable[[Plan], tuple[Buffer, ...]]) -> Companions:
    sized = Companions([], [])
    paths = {Owner.PROJECTOR: plan.settings.projector, Owner.DRAFT: plan.settings.draft_model}
    for owner, path in paths.items():
        if not path:
            continue
        try:
            found = _projector(plan) if owner is Owner.PROJECTOR else dry_run(draft_plan(plan))
        except (InputError, EngineError) as error:
            sized.caveats.append(f"The {owner.value} is left out: {str(error).rstrip('.')}")
            continue
        sized.buffers.extend(
            replace(buffer, name=f"{buffer.name} ({owner.value})", owner=owner) for buffer in found
        )
        sized.caveats.append(_LEFT_OUT_OF[owner])
    return sized
