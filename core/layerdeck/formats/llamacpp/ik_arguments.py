"""A plan for ik_llama.cpp, a fork that gives some of llama-server's flags other meanings."""

from dataclasses import replace

from layerdeck.formats.llamacpp import losses as lost
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.groups import (
    Arguments,
    basic_groups,
    further_groups,
    spec_for_old_layer_count,
)
from layerdeck.formats.llamacpp.other_programs import IK, program_of
from layerdeck.hardware.machine import CPU
from layerdeck.model.model import Tensor
from layerdeck.model.roles import Anchor
from layerdeck.plan import speculation
from layerdeck.plan.patterns import tensors_pattern
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS
from layerdeck.plan.spec import Override, join_rules

_NO_LOAD_MODE = Dialect(flags=frozenset())  # so that it is spelled --no-mmap and --mlock
_MISSING_SETTINGS = ("lazy_mode", "pinned_host", "moe_cache_mib")
_REMOVED = ("-fmoe", "--fused-moe", "-ooae")  # They became its defaults.
_DRAFT_TYPES = {speculation.SIMPLE: "draft", speculation.MTP: "mtp"}
OP_OFFLOAD_OFF = ("-op", "-1,0")
# An unknown flag is fatal, so of those that a plan passes through only these go along.
_SHARED_FLAGS = frozenset(
    """--port -a --alias --api-key --api-key-file --jinja --chat-template --chat-template-file
    --chat-template-kwargs --reasoning-format --reasoning-budget --temp --top-k --top-p --min-p
    --repeat-penalty --presence-penalty --frequency-penalty -s --seed -n --n-predict --numa -tb
    --threads-batch --lora --metrics --no-warmup --no-context-shift --override-kv --rope-scaling
    --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx -cram --cache-ram -v --verbose
    --host""".split()  # noqa: SIM905
)


def _home_rules(plan: Plan) -> list[Override]:
    """Its -ts divides bytes, so only rules keep each layer's weights on the planned device."""
    held: dict[str, list[Tensor]] = {name: [] for name in plan.devices}
    for tensor, device in zip(plan.model.tensors, place(plan).devices, strict=True):
        if (
            device
            and device != CPU
            and (tensor.layer is not None or tensor.anchor is Anchor.OUTPUT)
        ):
            held[device].append(tensor)
    return [
        Override(tensors_pattern(plan.model, tensors), plan.machine[name].buffer)
        for name, tensors in held.items()
        if tensors
    ]


def _last_block_rules(plan: Plan) -> list[Override]:
    """Keeps on the CPU what the plan has there of the last block and the output."""
    last = plan.model.layer_count - 1
    staying = [
        tensor
        for tensor, device in zip(plan.model.tensors, place(plan).devices, strict=True)
        if device == CPU and (tensor.layer == last or tensor.anchor is Anchor.OUTPUT)
    ]
    tied = plan.model.tied_embedding
    if tied and tied.name not in plan.pinned:
        staying.append(tied)
    return [Override(tensors_pattern(plan.model, staying), CPU)] if staying else []


def _placement(plan: Plan, losses: list[str]) -> list[tuple[str, ...]]:
    spec = spec_for_old_layer_count(plan, losses)
    rules, blocks = list(spec.overrides), spec.n_gpu_layers
    if blocks == 0 and any(rule.buffer != CPU for rule in rules):
        blocks = 1
        rules += _last_block_rules(plan)
        losses.append(
            f"{IK} ignores every rule at -ngl 0, so one layer is offloaded. A rule holds its "
            "weights on the CPU, but its KV cache goes to a device."
        )
    if sum(map(bool, plan.shares)) > 1:
        rules += _home_rules(plan)
        losses.append(
            f"{IK} divides layers by bytes. Rules hold the weights in place, but near a "
            "boundary a layer's KV cache may land on the next device."
        )
    losses += lost.lost_devices(IK, plan, "CUDA", "ROCm", "Vulkan", "RPC")
    devices = ",".join(device.buffer for device in plan.listed)  # it names devices by buffer
    groups: list[tuple[str, ...]] = [("--rpc", ",".join(spec.rpc))] if spec.rpc else []
    if "-" in devices:
        losses.append(f"{IK} refuses a hyphen in -dev; give the RPC server by its IP address.")
    groups += [("-dev", devices or "none"), ("-ngl", str(blocks))]
    if len(plan.shares) > 1 and any(plan.shares):
        groups.append(("-ts", ",".join(map(str, plan.shares))))
    if plan.split_mode != "layer":
        losses.append(f"{IK} has no split mode {plan.split_mode}, so it splits by layer.")
    # The slider is spelled out, since its --n-cpu-moe takes the last layers, not the first.
    return groups + ([("-ot", join_rules(rules))] if rules else [])


def _settings(plan: Plan, losses: list[str]) -> list[tuple[str, ...]]:
    settings = plan.settings
    missing = list(_MISSING_SETTINGS)
    if settings.load_mode == "dio":
        missing.append("load_mode")
    missing += [name for name in ("cache_k", "cache_v") if getattr(settings, name) == "f8_e4m3"]
    if settings.slots > 1:
        missing.append("kv_unified")
    losses += lost.lost_settings(IK, plan, *missing)
    # It has no flag for these either, but doesn't repack, and keeps a full cache, unless asked.
    unsaid = (*missing, "repack", "swa_full", "op_offload", "kv_unified")
    said = replace(settings, context=plan.context, **{n: getattr(DEFAULTS, n) for n in unsaid})
    groups = basic_groups(said, _NO_LOAD_MODE)
    if not settings.op_offload:
        groups.append(OP_OFFLOAD_OFF)
    if plan.model.number("attention.sliding_window") and not settings.swa_full:
        losses.append(f"{IK} gives sliding-window layers a full-size KV cache, which is larger.")
    return groups


def _draft(plan: Plan) -> list[Group]:
    """It loads a draft file, but drafts only if it is told the type."""
    types = speculation.active_types(plan.resolved)
    length = speculation.draft_max(plan.resolved)
    kinds = (kind for ours, kind in _DRAFT_TYPES.items() if ours in types)
    return [("--spec-type", f"{kind}:n_max={length}") for kind in kinds]


def ik_arguments(plan: Plan, dialect: Dialect) -> Arguments:
    """The flags that pin the plan, without the model."""
    losses: list[str] = []
    groups = [*_placement(plan, losses), *_settings(plan, losses), *_draft(plan)]
    unsaid = tuple(kind for kind in plan.settings.speculation if kind not in _DRAFT_TYPES)
    rest = replace(plan, settings=replace(plan.settings, speculation=unsaid, draft_max=None))
    known = (_SHARED_FLAGS | (dialect.flags or frozenset())) - {"--spec-type"}
    unknown = []
    for group in further_groups(rest):
        if group[0] in known or (program_of(group[0]) == IK and group[0] not in _REMOVED):
            groups.append(group)
        else:
            unknown.append(group)
    return Arguments(groups, losses + lost.lost_flags(IK, unknown))
