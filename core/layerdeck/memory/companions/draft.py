"""Speculation: a draft model, or the model's own next-token layers.

Mirrors speculative.cpp: common_base_params_to_speculative; llama-context.cpp: *::output_reserve
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from layerdeck.base.errors import InputError
from layerdeck.engine.dry_run import DryRunner
from layerdeck.hardware.buffers import Buffer, Owner, device_of
from layerdeck.hardware.machine import CPU
from layerdeck.memory.companions.draft_checks import check_draft
from layerdeck.memory.confirmed import estimate_from
from layerdeck.memory.figures import Sized, owned_by
from layerdeck.model.shards import open_remembered
from layerdeck.plan import speculation
from layerdeck.plan.compile import compile_plan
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


def _draft_settings(plan: Plan) -> Settings:
    """The model's settings, under those for the draft."""
    main = plan.resolved
    coupled = speculation.active_types(main) & speculation.COUPLED_TYPES
    return replace(
        speculation.without_modes(main),
        context=main.draft_context or plan.context,
        micro_batch=main.draft_micro_batch or main.micro_batch,
        cache_k=main.draft_cache_k,
        cache_v=main.draft_cache_v,
        moe_cache_mib=0,
        draft_model="",
        speculation=tuple(sorted(coupled)),
    )


def draft_plan(plan: Plan) -> Plan:
    """The draft's own plan. Without a file, it runs on the model's weights, wherever they are."""
    main, settings = plan.settings, _draft_settings(plan)
    if not main.draft_model:
        return replace(plan, settings=settings)
    devices = tuple(name for name in main.draft_devices or plan.devices if name.lower() != "none")
    spec = LoadSpec(
        devices=devices,
        n_gpu_layers=-1 if main.draft_gpu_layers is None else main.draft_gpu_layers,
        # The draft inherits -ts by position, even when it has devices of its own.
        tensor_split=compile_plan(plan).tensor_split,
        overrides=_draft_rules(main),
        settings=settings,
        env=plan.env,
    )
    return resolve(spec, open_remembered(main.draft_model), plan.machine)


def _encoder_outputs(draft: Plan) -> int:
    """The host memory that an EAGLE3 draft takes at its first long prompt, which no dry run shows.

    Its encoder asks for an output for each token of a micro-batch. The engine keeps four bytes of
    each for every logit, sampled logit, probability and candidate, and for the hidden state.
    """
    batch, width = min(draft.settings.batch, draft.context), draft.model.number("embedding_length")
    outputs = (4 * draft.model.vocabulary_size + width) * min(draft.settings.micro_batch, batch)
    # For a whole batch, the server has three layers' states, a copy of them, and their encoding.
    states = 7 * width * batch
    return 4 * (outputs + states)


def _coupled_buffers(
    plan: Plan, draft: Plan, dry_runner: DryRunner, as_fitter: bool
) -> tuple[Buffer, ...]:
    report, hidden_states = dry_runner.run_coupled(plan, draft, as_fitter)
    if not plan.settings.draft_model:
        # The weights are the model's, and are counted there.
        caches = [
            allocation
            for allocation in report.allocations
            if not any(name in plan.model.by_name for name, _ in allocation.tensors)
        ]
        report = replace(report, allocations=caches)
    beside_the_graph = Counter(hidden_states)
    if speculation.EAGLE3 in speculation.active_types(draft.settings):
        beside_the_graph[CPU] += _encoder_outputs(draft)
    buffers = {buffer.name: buffer for buffer in estimate_from(draft, report).buffers}
    for name, size in beside_the_graph.items():
        buffer = buffers.get(name, Buffer(name, device_of(name, plan.machine)))
        buffers[name] = replace(buffer, compute=buffer.compute + size)
    return tuple(buffers.values())


def _unsized_placement(plan: Plan, draft: Plan) -> Iterator[str]:
    if plan.split_mode != "layer" and len(draft.devices) > 1:
        yield f"The draft is sized as whole layers, not in split mode {plan.split_mode}"
    inherited = compile_plan(plan).tensor_split[: len(draft.devices)]
    if len(draft.devices) > 1 and any(draft.shares) and not any(inherited):
        yield "The draft is shared out by the memory that is free when it loads"


def _comes_from_the_hub(plan: Plan) -> bool:
    """Given a hub model and a type, the server fetches the repository's draft of that type."""
    if plan.settings.draft_hub:
        return True
    fetched = plan.model.source.startswith("hf:") and not plan.model.files
    coupled = speculation.active_types(plan.settings) & speculation.COUPLED_TYPES
    return fetched and bool(coupled) and not plan.settings.draft_model and not plan.model.drafts


def size_draft(plan: Plan, dry_runner: DryRunner, as_fitter: bool) -> Sized:
    """The model's own dry run has its longer batches of logits and its copies of state."""
    if _comes_from_the_hub(plan):
        return Sized(unsized=("The hub draft model is left out",))
    types = speculation.active_types(plan.settings)
    if unknown := sorted(types - speculation.KNOWN_TYPES):
        reason = f"Speculation of type {unknown[0]} is left out, as the built-in engine has none"
        return Sized(unsized=(reason,))
    if not plan.settings.draft_model and speculation.MTP not in types:
        if needing := sorted(types & speculation.DRAFT_TYPES):
            raise InputError(f"{needing[0]} needs a draft file, and none is chosen.")
        return Sized()
    draft = draft_plan(plan)
    check_draft(plan, draft.model, dry_runner)
    if draft.settings.speculation and plan.split_mode != "layer":
        return Sized(unsized=(f"The draft is left out in split mode {plan.split_mode}",))
    if draft.settings.speculation:
        buffers = _coupled_buffers(plan, draft, dry_runner, as_fitter)
    else:
        buffers = estimate_from(draft, dry_runner.run(draft, as_fitter)).buffers
    return Sized(owned_by(Owner.DRAFT, buffers), tuple(_unsized_placement(plan, draft)))
