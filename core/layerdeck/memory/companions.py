"""What is loaded beside the model: a vision projector and a draft model."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layerdeck.base.errors import EngineError, InputError
from layerdeck.formats.llamacpp.flags import flag_value, group_flags
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.buffers import Buffer
from layerdeck.hardware.machine import CPU
from layerdeck.memory.instant import stored_sizes
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.spec import LoadSpec

_DRAFT_FLAGS = {
    name: flag
    for flag, names in {
        "-ngl": "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl",
        "-dev": "-devd --device-draft --spec-draft-device",
        "-ot": "-otd --override-tensor-draft --spec-draft-override-tensor",
        "-cmoe": "-cmoed --cpu-moe-draft --spec-draft-cpu-moe",
        "-ncmoe": "-ncmoed --n-cpu-moe-draft --spec-draft-n-cpu-moe --spec-draft-ncmoe",
        "-ctk": "-ctkd --cache-type-k-draft --spec-draft-type-k",
        "-ctv": "-ctvd --cache-type-v-draft --spec-draft-type-v",
    }.items()
    for name in names.split()
}
_UNSIZED_FLAGS = {
    ("--lora", "--lora-scaled"): "LoRA adapters are left out",
    ("--embedding", "--embeddings"): "Embedding mode needs a larger compute buffer than shown",
    ("-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf"): "The hub draft model is left out",
    ("-mmu", "--mmproj-url"): "The projector at a URL is left out",
    ("--override-kv",): "--override-kv is not applied to these figures",
    ("--shard", "--ple"): "Extra --shard files are left out",
    ("--kv-unified-per-slot",): "--kv-unified-per-slot is not applied to these figures",
}


def left_out(plan: Plan) -> Iterator[str]:
    """Passed-through flags that change memory in ways that we don't size."""
    for names, caveat in _UNSIZED_FLAGS.items():
        if flag_value(plan.passthrough, *names) is not None:
            yield caveat
    if "mtp" in (flag_value(plan.passthrough, "--spec-type") or ""):
        yield "The MTP draft layers and their cache are left out"


def _projector(plan: Plan) -> list[Buffer]:
    chosen = flag_value(plan.passthrough, "-mmdev", "--mmproj-device") or ""
    offloaded = plan.settings.projector_offload and plan.listed and chosen != "none"
    device = (plan.machine.find(chosen) or plan.listed[0]) if offloaded else plan.machine[CPU]
    weights = sum(stored_sizes(open_file(plan.settings.projector), device.backend))
    return [Buffer(device.buffer, device.name, weights)]


def draft_plan(plan: Plan) -> Plan:
    """The draft model's own plan: the main one's settings, under the draft flags."""
    words = [
        word
        for flag, *values in group_flags(plan.passthrough)
        if flag in _DRAFT_FLAGS
        for word in (_DRAFT_FLAGS[flag], *values)
    ]
    settings = replace(
        plan.settings, context=plan.context, cache_k="f16", cache_v="f16", moe_cache_mib=0
    )
    inherited = LoadSpec(devices=plan.devices, tensor_split=plan.shares, settings=settings)
    spec = parse_flags(words).over(replace(inherited, env=plan.env))
    return resolve(spec, open_file(settings.draft_model), plan.machine)


def size(
    plan: Plan, dry_run: Callable[[Plan], tuple[Buffer, ...]]
) -> tuple[tuple[Buffer, ...], list[str]]:
    """The companions' buffers, named after their owner, and what those figures leave out."""
    buffers: list[Buffer] = []
    caveats = []
    for owner, path, caveat in (
        ("projector", plan.settings.projector, "The projector's compute buffer is left out"),
        ("draft", plan.settings.draft_model, "Logits for the drafted tokens are left out"),
    ):
        if not path:
            continue
        try:
            found = _projector(plan) if owner == "projector" else dry_run(draft_plan(plan))
        except (InputError, EngineError) as error:
            caveats.append(f"The {owner} is left out: {str(error).rstrip('.')}")
            continue
        buffers += [replace(buffer, name=f"{buffer.name} ({owner})") for buffer in found]
        caveats.append(caveat)
    return tuple(buffers), caveats
