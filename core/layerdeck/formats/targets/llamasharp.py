"""LLamaSharp's ModelParams, as System.Text.Json reads and writes it."""

import json
from typing import Any

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.formats.llamacpp import losses as lost
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.groups import further_groups
from layerdeck.formats.programs.keyed import SPLIT_MODES, KeyedReader, load_mode
from layerdeck.formats.targets.keyed import json_object, named_by_model
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan

TITLE = "LLamaSharp"
_OWN_KEYS = ("ModelPath", "GpuLayerCount", "TensorBufferOverrides")
_FLASH_ATTENTION = {"auto": None, "on": True, "off": False}
_MISSING_SETTINGS = ("lazy_mode", "repack", "pinned_host", "moe_cache_mib")


def _devices(plan: Plan, losses: list[str]) -> dict[str, Any]:
    """There is no device list, but split mode none picks one device, or with -1 the CPU."""
    order = [name for name in plan.machine.default_order() if not plan.machine[name].endpoint]
    if not plan.devices:
        return {"SplitMode": 0, "MainGpu": -1}
    if len(plan.devices) == 1 and plan.devices[0] in order and len(order) > 1:
        return {"SplitMode": 0, "MainGpu": order.index(plan.devices[0])}
    shares = lost.split_without_device_list(TITLE, plan, order, losses)
    return {"SplitMode": SPLIT_MODES.index(plan.split_mode), "MainGpu": 0, "TensorSplits": shares}


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    spec, settings = compile_plan(plan), plan.settings
    losses: list[str] = []
    config = {
        "ModelPath": plan.model.path,
        "GpuLayerCount": spec.n_gpu_layers,
        **_devices(plan, losses),
        "TensorBufferOverrides": [
            {"Pattern": rule.pattern, "BufferType": rule.buffer} for rule in spec.overrides
        ],
        "ContextSize": plan.context,
        "BatchSize": settings.batch,
        "UBatchSize": settings.micro_batch,
        "TypeK": BY_NAME[settings.cache_k.upper()].id,
        "TypeV": BY_NAME[settings.cache_v.upper()].id,
        "FlashAttention": _FLASH_ATTENTION[settings.flash_attention],
        "SeqMax": settings.sequences,
        "KVUnified": settings.unified,
        "SwaFull": settings.swa_full,
        "NoKqvOffload": not settings.kv_offload,
        "OpOffload": settings.op_offload,
        "UseMemorymap": plan.maps_weights,
        "UseMemoryLock": "mlock" in settings.load_mode,
        "UseDirectIO": settings.load_mode == "dio",
        "Threads": settings.threads or None,
        "BatchThreads": settings.threads or None,
    }
    losses += lost.lost_settings(TITLE, plan, *_MISSING_SETTINGS, "projector", "draft_model")
    losses += lost.lost_flags(TITLE, further_groups(plan)) + lost.lost_variables(TITLE, plan)
    return Exported(json.dumps(config, indent=2) + "\n", losses)


def _read_placement(reader: KeyedReader) -> None:
    reader.take("GpuLayerCount", "-ngl", 20)
    reader.take_split_mode("SplitMode")
    reader.take("MainGpu", "-mg", 0)
    # It writes a share for each device that the engine could ever have.
    reader.restate("TensorSplits", "-ts", reader.get("TensorSplits", list, [])[:16])
    for rule in reader.get("TensorBufferOverrides", list, []):
        pair = [rule.get("Pattern"), rule.get("BufferType")] if isinstance(rule, dict) else None
        reader.take_rule("TensorBufferOverrides", pair)


def _read_settings(reader: KeyedReader) -> None:
    reader.take("ContextSize", "-c", 0)
    reader.take("BatchSize", "-b", 512)
    reader.take("UBatchSize", "-ub", 512)
    reader.take("SeqMax", "-np", 1)
    reader.take("Threads", "-t", 0)
    reader.take_cache_type("TypeK", "-ctk")
    reader.take_cache_type("TypeV", "-ctv")
    if reader.values.get("FlashAttention") is not None:
        reader.take("FlashAttention", "-fa", False)
    reader.take_switch("KVUnified", "kv_unified", False)
    reader.take_switch("SwaFull", "swa_full", True)  # the library's default, unlike the server's
    reader.take_switch("OpOffload", "op_offload", True)
    reader.take_switch("NoKqvOffload", "kv_offload", False, negated=True)
    mode = load_mode(
        reader.get("UseMemorymap", bool, True), reader.get("UseMemoryLock", bool, False)
    )
    reader.restate("UseMemorymap", "-lm", "dio" if reader.get("UseDirectIO", bool, False) else mode)


def read(text: str) -> list[Candidate] | None:
    values = json_object(text, _OWN_KEYS, TITLE)
    if values is None:
        return None
    reader = KeyedReader(values)
    reader.take("ModelPath", "-m", "")
    _read_placement(reader)
    _read_settings(reader)
    # It writes every key, and -1 where an enumeration leaves the choice to the model.
    reader.report(TITLE, (key for key in reader.unread() if values[key] and values[key] != -1))
    return [named_by_model(reader.flags, TITLE)]
