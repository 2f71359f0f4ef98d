"""Writes a plan as a llama-bench command."""

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp import losses as lost
from layerdeck.formats.llamacpp.bench_flags import TEST_SIZES
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.groups import (
    format_split,
    further_groups,
    model_group,
    spec_for_old_layer_count,
)
from layerdeck.formats.targets.results import Exported
from layerdeck.formats.targets.shell import posix_command
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS, Settings
from layerdeck.plan.spec import join_rules

PROGRAM = "llama-bench"
_MISSING_SETTINGS = ("swa_full", "moe_cache_mib", "projector", "draft_model")
# Flags that a plan passes through and that mean the same here.
_SHARED_FLAGS = ("--numa", "--prio", "--poll", "-C", "--cpu-mask", "--cpu-strict", "--no-warmup")


def _placement(plan: Plan, dialect: Dialect, losses: list[str]) -> list[tuple[str, ...]]:
    # A dialect mostly comes from llama-server, whose flags llama-bench got later. By the time
    # that -ngl counted the output, it had -dev and -ncmoe.
    recent = dialect.layers_count_output
    spec = compile_plan(plan) if recent else spec_for_old_layer_count(plan, losses)
    # Devices and buffers are looked up as they are read, so --rpc comes first.
    groups: list[tuple[str, ...]] = [("--rpc", ",".join(spec.rpc))] if spec.rpc else []
    if recent:
        groups.append(("-dev", "/".join(plan.devices) or "none"))
        split = format_split(spec, "/")
    else:
        shares = lost.split_without_device_list(PROGRAM, plan, plan.machine.default_order(), losses)
        given = dict(zip(plan.devices, spec.tensor_split, strict=False))
        order = zip(plan.machine.default_order(), shares, strict=True)
        split = "/".join(f"{given.get(name, share):g}" for name, share in order)
    groups.append(("-ngl", str(spec.n_gpu_layers)))
    if "/" in split:
        groups.append(("-ts", split))
    if spec.split_mode != "layer":
        groups.append(("-sm", spec.split_mode))
    sliders = [rule for rule in spec.overrides if rule.cpu_experts and recent]
    if spelled := [rule for rule in spec.overrides if rule not in sliders]:
        groups.append(("-ot", join_rules(spelled, ";")))
    return groups + [("-ncmoe", str(rule.cpu_experts)) for rule in sliders]


def _tests(plan: Plan) -> list[tuple[str, ...]]:
    """There is no -c: a test's context is its depth plus its length."""
    prompt = min(max(TEST_SIZES["-p"], plan.settings.micro_batch), plan.context)
    generated = min(TEST_SIZES["-n"], prompt)
    return [("-p", str(prompt)), ("-n", str(generated)), ("-d", str(plan.context - prompt))]


def _settings(settings: Settings, dialect: Dialect, losses: list[str]) -> list[tuple[str, ...]]:
    """Builds before --load-mode have switches in its place, and no automatic flash attention."""
    current = dialect.has("--load-mode")
    values = [
        ("batch", "-b", settings.batch, True),
        ("micro_batch", "-ub", settings.micro_batch, True),
        ("cache_k", "-ctk", settings.cache_k, True),
        ("cache_v", "-ctv", settings.cache_v, True),
        ("threads", "-t", settings.threads, True),
        ("kv_offload", "-nkvo", 1, True),
        ("op_offload", "-nopo", 1, True),
        ("pinned_host", "--no-host", 1, dialect.has("--no-host")),
        ("repack", "--repack", 0, current and dialect.has("--repack")),
        ("lazy_mode", "--lazy-mode", settings.lazy_mode, dialect.has("--lazy-mode")),
    ]
    if current:
        values.append(("load_mode", "--load-mode", settings.load_mode, True))
    else:
        if settings.load_mode in ("none", "mlock", "dio"):
            values.append(("load_mode", "-mmp", 0, True))
        if settings.load_mode == "dio":
            values.append(("load_mode", "-dio", 1, dialect.has("--direct-io")))
        if "mlock" in settings.load_mode:
            values.append(("load_mode", "--mlock", 1, False))
    groups: list[tuple[str, ...]] = []
    for setting, flag, value, offered in values:
        if getattr(settings, setting) == getattr(DEFAULTS, setting):
            continue
        if offered:
            groups.append((flag, str(value)))
        else:
            losses.append(f"This build's {PROGRAM} has no {flag}, so it was left out.")
    if settings.flash_attention != "auto" or not current:
        groups.append(("-fa", "0" if settings.flash_attention == "off" else "1"))
    return groups


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    if "," in plan.model.path:
        raise InputError(
            f"{PROGRAM} cuts a model's path at each comma; rename the file, or link to it."
        )
    losses: list[str] = []
    groups = [
        model_group(plan),
        *_placement(plan, dialect, losses),
        *_tests(plan),
        *_settings(plan.settings, dialect, losses),
    ]
    passed = further_groups(plan)
    groups += [group for group in passed if group[0] in _SHARED_FLAGS]
    losses += lost.lost_flags(PROGRAM, [group for group in passed if group[0] not in _SHARED_FLAGS])
    losses += lost.lost_settings(PROGRAM, plan, *_MISSING_SETTINGS) + lost.lost_slots(PROGRAM, plan)
    return Exported(posix_command(plan, dialect.command(PROGRAM), groups) + "\n", losses)
