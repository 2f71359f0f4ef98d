"""Commands for ik_llama.cpp, a fork that gives some of llama-server's flags other meanings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import (
    basic_groups,
    further_groups,
    model_group,
    spec_for_old_layer_count,
)
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import about, mended
from layerdeck.formats.shells.posix import split_posix
from layerdeck.formats.targets import losses as lost
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.formats.targets.shell import posix_command
from layerdeck.hardware.machine import CPU
from layerdeck.model.model import Tensor
from layerdeck.model.roles import Anchor
from layerdeck.plan.patterns import tensors_pattern
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS
from layerdeck.plan.spec import Override, join_rules

TITLE = "ik_llama.cpp"
_NO_LOAD_MODE = Dialect(flags=frozenset())  # so that it is spelled --no-mmap and --mlock
_MISSING_SETTINGS = ("lazy_mode", "pinned_host", "moe_cache_mib")
_OP_OFFLOAD_OFF = ("-op", "-1,0")
_ALL_LAYERS = 999  # what it takes where -ngl is missing or negative
# An unknown flag is fatal, so of those that a plan passes through only these go along.
_SHARED_FLAGS = frozenset(
    """--port -a --alias --api-key --api-key-file --jinja --chat-template --chat-template-file
    --chat-template-kwargs --reasoning-format --reasoning-budget --temp --top-k --top-p --min-p
    --repeat-penalty --presence-penalty --frequency-penalty -s --seed -n --n-predict --numa -tb
    --threads-batch --lora --metrics --no-warmup --no-context-shift --override-kv --rope-scaling
    --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx -cram --cache-ram -v --verbose
    -mla --mla-use -amb --attention-max-batch -no-fmoe --no-fused-moe -rtr --run-time-repack -ser
    --smart-expert-reduction -muge -mqkv -ger -no-ooae -thp -wb --warmup-batch -ctk-first
    -ctk-last -ctv-first -ctv-last""".split()  # noqa: SIM905
)
_NEAREST = {"q6_0": "q8_0", "q8_KV": "q8_0", "graph": "layer", "attn": "layer"}
_COMMENTS = re.compile(r"(?:\s*#[^\n]*)*")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\\r?\n""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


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
            f"{TITLE} ignores every rule at -ngl 0, so one layer is offloaded. A rule holds its "
            "weights on the CPU, but its KV cache goes to a device."
        )
    if sum(map(bool, plan.shares)) > 1:
        rules += _home_rules(plan)
        losses.append(
            f"{TITLE} divides layers by bytes. Rules hold the weights in place, but near a "
            "boundary a layer's KV cache may land on the next device."
        )
    losses += lost.lost_devices(TITLE, plan, "CUDA", "ROCm", "Vulkan", "RPC")
    devices = ",".join(device.buffer for device in plan.listed)  # it names devices by buffer
    groups: list[tuple[str, ...]] = [("--rpc", ",".join(spec.rpc))] if spec.rpc else []
    if "-" in devices:
        losses.append(f"{TITLE} refuses a hyphen in -dev; give the RPC server by its IP address.")
    groups += [("-dev", devices or "none"), ("-ngl", str(blocks))]
    if len(plan.shares) > 1 and any(plan.shares):
        groups.append(("-ts", ",".join(map(str, plan.shares))))
    if plan.split_mode != "layer":
        losses.append(f"{TITLE} has no split mode {plan.split_mode}, so it splits by layer.")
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
    losses += lost.lost_settings(TITLE, plan, *missing)
    # It has no flag for these either, but doesn't repack, and keeps a full cache, unless asked.
    unsaid = (*missing, "repack", "swa_full", "op_offload", "kv_unified")
    said = replace(settings, context=plan.context, **{n: getattr(DEFAULTS, n) for n in unsaid})
    groups = basic_groups(said, _NO_LOAD_MODE)
    if not settings.op_offload:
        groups.append(_OP_OFFLOAD_OFF)
    if plan.model.number("attention.sliding_window") and not settings.swa_full:
        losses.append(f"{TITLE} gives sliding-window layers a full-size KV cache, which is larger.")
    return groups


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    losses: list[str] = []
    groups = [model_group(plan), *_placement(plan, losses), *_settings(plan, losses)]
    passed = [group for group in further_groups(plan) if group[0] != "--host"]
    known = _SHARED_FLAGS | (dialect.flags or frozenset())
    groups += [*(group for group in passed if group[0] in known), ("--host", plan.settings.host)]
    losses += lost.lost_flags(TITLE, [group for group in passed if group[0] not in known])
    command = posix_command(plan, dialect.program("llama-server"), groups)
    return Exported(f"# For {TITLE}\n{command}\n", losses)


def _mainline_words(words: Sequence[str], repairs: list[str]) -> list[str]:
    result: list[str] = []
    for group in flags.group_flags(tuple(words)):
        flag = flags.long_name(group[0])
        if group in (_OP_OFFLOAD_OFF, ("--offload-policy", _OP_OFFLOAD_OFF[1])):
            group = ("--no-op-offload",)
        elif flag in ("-no-fa", "--no-flash-attn"):
            group = ("-fa", "off")
        elif flag in ("--cache-type-k", "--cache-type-v", "--split-mode") and group[-1] in _NEAREST:
            taken = f"was read as {_NEAREST[group[-1]]}, since only {TITLE} has {group[-1]}."
            repairs.append(about(flag, taken))
            group = (group[0], _NEAREST[group[-1]])
        elif flag == "--n-cpu-moe":
            repairs.append(about(flag, f"takes the last layers in {TITLE}, but here the first."))
        result += group
    return result


def _count_the_output(found: Flags) -> None:
    """Its -ngl counts blocks, where llama.cpp's counts the output first."""
    blocks = found.placement.get("n_gpu_layers", -1)
    if blocks < 0:
        found.placement["n_gpu_layers"] = _ALL_LAYERS
    elif blocks == 0:
        if any(rule.buffer != CPU for rule in found.overrides):
            mended(found.repairs, f"Dropped the overrides, which {TITLE} ignores at -ngl 0.")
        found.placement.pop("overrides", None)
    else:
        found.placement["n_gpu_layers"] = blocks + 1
        first = found.overrides[0] if found.overrides else None
        if first is None or "output" not in first.pattern or first.buffer == CPU:
            mended(
                found.repairs,
                f"Read -ngl {blocks} as {blocks} blocks and the output. {TITLE} leaves the output "
                "on the CPU unless the number is above the model's block count.",
            )


def read(text: str) -> list[Candidate] | None:
    """Only a single plain command. Scripts and configs are left to their own readers."""
    command = _COMMENTS.sub("", text, count=1)
    comments = text.removesuffix(command)
    if "ik_llama" not in text or re.search(r"[$`;&|<>\n'\"]", _QUOTED.sub("", command).strip()):
        return None
    repairs: list[str] = []
    words = split_posix(command.strip(), repairs)
    start = next((n for n, word in enumerate(words) if not _ASSIGNMENT.match(word)), None)
    if start is None or not re.search(r"llama-(server|cli)$", words[start]):
        return None
    if "ik_llama" not in comments + words[start]:
        return None
    env = dict(word.split("=", 1) for word in words[:start])
    found = read_command(["llama-server", *_mainline_words(words[start + 1 :], repairs)], env)
    found.repairs += repairs
    _count_the_output(found)
    return [Candidate(TITLE, found)]
