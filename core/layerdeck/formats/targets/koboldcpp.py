"""KoboldCpp's .kcpps files."""

import json
from typing import Any

from layerdeck.formats.llamacpp import losses as lost
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.groups import further_groups
from layerdeck.formats.programs.koboldcpp import (
    MOST_CPU_EXPERTS,
    TITLE,
    read_values,
    slots_remark,
    value_cache_type,
)
from layerdeck.formats.targets.keyed import json_object, named_by_model
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.plan.spec import join_rules

_OWN_KEYS = ("model_param", "gpulayers", "contextsize", "overridetensors", "moecpu")
_CACHE_TYPES = ("f16", "bf16", "q8_0", "q5_1", "q4_0")
_MOST_SLOTS = 32
# Its launcher fails on a size that its sliders lack.
_BATCH_STOPS = tuple(1 << power for power in range(4, 13))
_CONTEXT_STOPS = (
    256,
    512,
    *range(1024, 16384, 1024),
    *(
        size
        for low in (1 << 14, 1 << 15, 1 << 16, 1 << 17)
        for size in range(low, 2 * low, low // 8)
    ),
    1 << 18,
)


def _stop(what: str, size: int, stops: tuple[int, ...], losses: list[str]) -> int:
    stop = max((stop for stop in stops if stop <= size), default=stops[0])
    if stop != size:
        losses.append(f"{TITLE} offers no {what} of {size}, so it is {stop}.")
    return stop


def _cache_type(settings: Settings, losses: list[str]) -> str:
    near = "q4_0" if "4_" in settings.cache_k else "q5_1" if "5_" in settings.cache_k else "f16"
    near = "q8_0" if settings.cache_k == "f8_e4m3" else near
    keys = settings.cache_k if settings.cache_k in _CACHE_TYPES else near
    values = value_cache_type(keys, settings.flash_attention != "off")
    if (keys, values) != (settings.cache_k, settings.cache_v):
        losses.append(
            f"{TITLE} can't keep K as {settings.cache_k} and V as {settings.cache_v}; "
            f"they are {keys} and {values}."
        )
    return keys


def _back_end(plan: Plan, losses: list[str]) -> dict[str, Any]:
    prefixes = [device.backend.prefix for device in plan.listed]
    chosen = next((p for p in prefixes if p in ("CUDA", "ROCm", "Vulkan", "MTL")), "")
    losses += lost.lost_devices(TITLE, plan, chosen, "RPC")
    cards = sum(device.backend.prefix == chosen for device in plan.machine.devices)
    if chosen == "CUDA" and cards > 1:
        losses.append(f"{TITLE} numbers CUDA cards by PCI bus; check that the order is the plan's.")
    # Listing only some cards would hide the others, and so change the numbers of the rest.
    numbers = [int(name[6:]) for name in plan.devices if name.startswith("Vulkan")]
    servers = ",".join(compile_plan(plan).rpc)
    return {
        "rpcmode": "connect" if servers else "disabled",
        "rpctargets": servers,
        "usecpu": not chosen,
        "usecuda": ["all"] if chosen in ("CUDA", "ROCm") else None,
        "usevulkan": list(range(max(numbers) + 1)) if chosen == "Vulkan" else None,
        "device": ",".join(plan.devices),
    }


def _slots(plan: Plan, losses: list[str]) -> int:
    slots = max(min(plan.settings.slots, _MOST_SLOTS), 1)
    if slots > 1:
        losses.append(slots_remark(slots))
    return slots


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    spec, settings = compile_plan(plan), plan.settings
    losses: list[str] = []
    sliders = [rule for rule in spec.overrides if 0 < (rule.cpu_experts or 0) <= MOST_CPU_EXPERTS]
    micro_batch = min(settings.batch, settings.micro_batch)
    config = {
        "model_param": plan.model.path,
        "host": settings.host,
        **_back_end(plan, losses),
        "autofit": False,
        "gpulayers": spec.n_gpu_layers,
        "tensor_split": list(spec.tensor_split) or None,
        "splitmode": spec.split_mode,
        "overridetensors": join_rules(r for r in spec.overrides if r not in sliders) or None,
        "moecpu": sliders[0].cpu_experts if sliders else 0,
        "contextsize": _stop("context", plan.context, _CONTEXT_STOPS, losses),
        "batchsize": _stop("micro-batch", micro_batch, _BATCH_STOPS, losses),
        "quantkv": _cache_type(settings, losses),
        "parallelrequests": _slots(plan, losses),
        "noflashattention": settings.flash_attention == "off",
        "lowvram": not settings.kv_offload,
        "noswa": settings.swa_full,
        "usemmap": plan.maps_weights,
        "usemlock": "mlock" in settings.load_mode,
        "mmprojcpu": not settings.projector_offload,
    }
    optional = {
        "threads": settings.threads,
        "mmproj": settings.projector,
        "draftmodel": settings.draft_model,
    }
    config |= {key: value for key, value in optional.items() if value}
    missing = ["lazy_mode", "repack", "op_offload", "pinned_host", "moe_cache_mib"]
    if settings.load_mode == "dio":
        missing.append("load_mode")
    if settings.batch != micro_batch:
        missing.append("batch")
    losses += lost.lost_settings(TITLE, plan, *missing)
    unsaid = [group for group in further_groups(plan) if group[0] != "--host"]
    losses += lost.lost_flags(TITLE, unsaid) + lost.lost_variables(TITLE, plan)
    return Exported(json.dumps(config, indent=2) + "\n", losses)


def read(text: str) -> list[Candidate] | None:
    values = json_object(text, _OWN_KEYS, TITLE)
    if values is None:
        return None
    return [named_by_model(read_values(values), TITLE)]
