"""KoboldCpp's .kcpps files."""

import json
from typing import Any

from layerdeck.formats.llamacpp.arguments import further_groups
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.targets import losses as lost
from layerdeck.formats.targets.keyed import KeyedReader, json_object, load_mode
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS, Settings
from layerdeck.plan.spec import join_rules

TITLE = "KoboldCpp"
_OWN_KEYS = ("model_param", "gpulayers", "contextsize", "overridetensors", "moecpu")
_CACHE_TYPES = ("f16", "bf16", "q8_0", "q5_1", "q4_0")
_NUMBERED_CACHE_TYPES = {"0": "f16", "1": "q8_0", "2": "q4_0", "3": "bf16"}
_MOST_CPU_EXPERTS = 200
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
    values = _value_cache_type(keys, settings.flash_attention != "off")
    if (keys, values) != (settings.cache_k, settings.cache_v):
        losses.append(
            f"{TITLE} can't keep K as {settings.cache_k} and V as {settings.cache_v}; "
            f"they are {keys} and {values}."
        )
    return keys


def _value_cache_type(keys: str, flash_attention: bool) -> str:
    return keys if flash_attention or not keys.startswith("q") else "f16"


def _back_end(plan: Plan, losses: list[str]) -> dict[str, Any]:
    prefixes = [device.backend.prefix for device in plan.listed]
    chosen = next((p for p in prefixes if p in ("CUDA", "ROCm", "Vulkan", "MTL")), "")
    losses += lost.lost_devices(TITLE, plan, chosen, "RPC")
    if servers := ",".join(compile_plan(plan).rpc):
        losses.append(f"The file names no RPC servers; connect {TITLE} to {servers} yourself.")
    cards = sum(device.backend.prefix == chosen for device in plan.machine.devices)
    if chosen == "CUDA" and cards > 1:
        losses.append(f"{TITLE} numbers CUDA cards by PCI bus; check that the order is the plan's.")
    # Listing only some cards would hide the others, and so change the numbers of the rest.
    numbers = [int(name[6:]) for name in plan.devices if name.startswith("Vulkan")]
    return {
        "usecpu": not chosen,
        "usecuda": ["all"] if chosen in ("CUDA", "ROCm") else None,
        "usevulkan": list(range(max(numbers) + 1)) if chosen == "Vulkan" else None,
        "device": ",".join(plan.devices),
    }


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    spec, settings = compile_plan(plan), plan.settings
    losses: list[str] = []
    sliders = [rule for rule in spec.overrides if 0 < (rule.cpu_experts or 0) <= _MOST_CPU_EXPERTS]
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
    losses += lost.lost_settings(TITLE, plan, *missing) + lost.lost_slots(TITLE, plan)
    unsaid = [group for group in further_groups(plan) if group[0] != "--host"]
    losses += lost.lost_flags(TITLE, unsaid) + lost.lost_variables(TITLE, plan)
    return Exported(json.dumps(config, indent=2) + "\n", losses)


def _read_devices(reader: KeyedReader) -> None:
    cuda = reader.get("usecuda", list, reader.get("usecublas", list, []))
    vulkan = reader.get("usevulkan", list, [])
    cards = [f"CUDA{word}" for word in cuda if str(word).isdigit()]
    reader.take("tensor_split", "-ts", [])
    if reader.get("device", str, ""):
        reader.take("device", "-dev", "")
    elif reader.get("usecpu", bool, False):
        reader.restate("usecpu", "-dev", "none")
    elif cards and "tensor_split" not in reader.flags.placement:
        reader.restate("usecuda", "-dev", cards[:1])
    else:
        reader.restate("usevulkan", "-dev", [f"Vulkan{number}" for number in vulkan])
    reader.take("splitmode", "-sm", "row" if "rowsplit" in cuda else "layer")
    reader.take_switch("lowvram", "kv_offload", "lowvram" in cuda, negated=True)


def _read_placement(reader: KeyedReader) -> None:
    reader.take("gpulayers", "-ngl", -1)
    if reader.get("autofit", bool, False):
        reader.flags.repairs.append(
            f"With autofit, {TITLE} ignores overridetensors and moecpu, so they were left out; "
            "use Fit."
        )
        return
    if reader.get("gpulayers", int, -1) < 0:
        reader.flags.repairs.append("Read the automatic gpulayers as all layers; use Fit.")
    reader.take("overridetensors", "-ot", "")
    reader.restate("moecpu", "-ncmoe", min(reader.get("moecpu", int, 0), _MOST_CPU_EXPERTS))


def _read_settings(reader: KeyedReader) -> None:
    reader.take("contextsize", "-c", 16384)
    batch = reader.get("batchsize", int, reader.get("blasbatchsize", int, 512))
    reader.restate("batchsize", "-ub", max(batch, _BATCH_STOPS[0]))  # -1 switches batching off
    reader.restate("batchsize", "-b", max(batch, DEFAULTS.batch))
    flash = not reader.get("noflashattention", bool, not reader.get("flashattention", bool, True))
    reader.restate("noflashattention", "-fa", "on" if flash else "off")
    cache = str(reader.values.get("quantkv") or "f16")
    cache = _NUMBERED_CACHE_TYPES.get(cache, cache)
    reader.restate("quantkv", "-ctk", cache)
    reader.restate("quantkv", "-ctv", _value_cache_type(cache, flash))
    mmap = reader.get("usemmap", bool, not reader.get("nommap", bool, True))
    reader.restate("usemmap", "-lm", load_mode(mmap, reader.get("usemlock", bool, False)))
    reader.take_switch("noswa", "swa_full", not reader.get("useswa", bool, True))
    reader.take_switch("mmprojcpu", "projector_offload", False, negated=True)
    reader.take("threads", "-t", 0)
    reader.take("mmproj", "--mmproj", "")
    reader.take("draftmodel", "-md", "")
    reader.take("host", "--host", "")


def read(text: str) -> list[Candidate] | None:
    values = json_object(text, _OWN_KEYS, TITLE)
    if values is None:
        return None
    reader = KeyedReader(values)
    if isinstance(models := values.get("model"), list):
        reader.restate("model", "-m", models[:1])
    else:
        reader.take("model", "-m", "")
    reader.take("model_param", "-m", "")
    _read_devices(reader)
    _read_placement(reader)
    _read_settings(reader)
    return [reader.candidate(TITLE)]
