"""Speculation: a draft model, or the model's own next-token layers."""

from dataclasses import replace

from layerdeck.engine.dry_run import DryRunner
from layerdeck.hardware.buffers import Owner
from layerdeck.memory.confirmed import figures_from
from layerdeck.memory.sized import Sized, owned_by
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.settings import Settings
from layerdeck.plan.spec import ALL_EXPERTS_RULE, LoadSpec, Override, cpu_experts_rules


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


def size_draft(plan: Plan, dry_runner: DryRunner, as_fitter: bool) -> Sized:
    unsized = []
    if plan.settings.draft_hub:
        unsized.append("The hub draft model is left out")
    if "draft-mtp" in plan.settings.speculation:
        unsized.append("The MTP draft layers and their cache are left out")
    if not plan.settings.draft_model:
        return Sized(unsized=tuple(unsized))
    draft = draft_plan(plan)
    buffers = figures_from(draft, dry_runner.run(draft, as_fitter)).buffers
    return Sized(
        owned_by(Owner.DRAFT, buffers), (*unsized, "Logits for the drafted tokens are left out")
    )
