"""The checks that run on every plan."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from layerdeck.base.units import GIB, MIB, format_ranges, format_size, plural
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.notes import Note
from layerdeck.memory.npu_checks import npu_notes
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import Role
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.edits import change_settings, release_pins
from layerdeck.plan.groups import describe, of_tensors
from layerdeck.plan.placement import place, refused
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_every_card

_READ_BY_EVERY_TOKEN = (Role.ATTENTION, Role.RECURRENT, Role.ROUTER, Role.SHARED_EXPERTS)
_ORDER = {"error": 0, "warning": 1, "info": 2}


def _capacity(figures: Figures) -> Iterator[Note]:
    for name, usage in figures.usage.items():
        if not usage.overflows:
            continue
        over, beyond = format_size(-usage.spare), usage.used - usage.device.capacity
        if beyond <= 0:
            reserve = format_size(usage.device.reserve)
            yield Note("error", f"{name} is {over} over, inside its headroom of {reserve}.", "Fit")
        elif name == CPU and beyond <= usage.mapped:
            text = f"Host memory is {over} over, so mapped weights will page from disk, slowly."
            yield Note("error", text, "Fit")
        else:
            text = f"{'Host memory' if name == CPU else name} is {over} over"
            if usage.shared:
                text += f", with {format_size(usage.shared)} for devices that share it"
            yield Note("error", f"{text}.", "Fit")


def _balance(figures: Figures) -> Iterator[Note]:
    gpus = [usage for usage in figures.usage.values() if usage.device.kind == "gpu"]
    full = [u for u in gpus if u.used and u.spare < 0.1 * u.device.capacity]
    idle = [u for u in gpus if u.spare > max(0.4 * u.device.capacity, GIB)]
    if full and idle and (figures.plan.cpu_experts or not figures.fits):
        spare = format_size(idle[0].spare)
        text = f"{full[0].device.name} is full while {idle[0].device.name} has {spare} unused."
        yield Note("warning", text, "Fit")


def _release(tensors: list[Tensor], plan: Plan) -> Plan:
    return release_pins(plan, of_tensors(tensors))


def _strays(figures: Figures) -> Iterator[Note]:
    plan = figures.plan
    devices = place(plan).devices
    on_cpu, attention = [], []
    for tensor in (plan.model.by_name[name] for name, _ in plan.pins):
        device = devices[tensor.index]
        if tensor.layer is None or device in (None, plan.homes[tensor.layer]):
            continue
        if device == CPU and tensor.role in _READ_BY_EVERY_TOKEN:
            on_cpu.append(tensor)
        if tensor.role in (Role.ATTENTION, Role.RECURRENT) and plan.settings.kv_offload:
            attention.append(tensor)
    if on_cpu:
        roles = ", ".join(r.value.lower() for r in Role if any(t.role is r for t in on_cpu))
        size = format_size(sum(tensor.nbytes for tensor in on_cpu))
        text = (
            f"Every token reads the {roles} left on the CPU ({size}); move experts there instead."
        )
        yield Note("warning", text, "Bring them back", partial(_release, on_cpu))
    if attention:
        layers = format_ranges(tensor.layer or 0 for tensor in attention)
        text = f"Attention of layers {layers} is away from its KV cache, a detour for each token."
        yield Note("warning", text, "Reunite them", partial(_release, attention))
    cpu_layers = plan.homes[:-1].count(CPU)
    if cpu_layers and any(plan.shares) and plan.model.is_moe:
        text = f"The attention and router of {plural(cpu_layers, 'layer')} are on the CPU."
        if plan.cpu_experts < plan.model.layer_count:
            yield Note("warning", f"{text} Moving only experts there is usually faster.", "Fit")
        else:
            yield Note("info", f"{text} Every token reads them.", "Fit")


def _types(figures: Figures) -> Iterator[Note]:
    plan = figures.plan
    devices = place(plan).devices
    for device in plan.listed:
        unable = [
            plan.model.tensors[index] for index in sorted(refused(plan.model, device.backend))
        ]
        forced = [tensor for tensor in unable if devices[tensor.index] == device.name]
        fallen = [
            tensor
            for tensor in unable
            if tensor.role is not Role.EMBEDDINGS
            and tensor.name not in plan.pinned
            and plan.homes[-1 if tensor.layer is None else tensor.layer] == device.name
            and not (tensor.is_expert and (tensor.layer or 0) < plan.cpu_experts)
        ]
        for tensors, outcome in ((forced, "are copied off it for every token"), (fallen, "")):
            if not tensors:
                continue
            types = ", ".join(sorted({tensor.type.name for tensor in tensors}))
            what = describe(plan.model, of_tensors(tensors))
            size = format_size(sum(tensor.nbytes for tensor in tensors))
            text = (
                f"{device.name} can't run {types}: {what} ({size}) {outcome or 'fall to the CPU'}."
            )
            fix = ("Release the pins", partial(_release, tensors)) if outcome else ()
            yield Note("warning", text, *fix)


def _cache_types(figures: Figures) -> Iterator[Note]:
    plan, settings = figures.plan, figures.plan.settings
    k, v = settings.cache_k.upper(), settings.cache_v.upper()
    plain = ("Use f16", partial(change_settings, cache_k="f16", cache_v="f16"))
    holders = [d for d in plan.listed if d.name in plan.homes[:-1] and settings.kv_offload]
    if unable := [d.name for d in holders if not {k, v} <= d.backend.cache_types]:
        text = f"{', '.join(unable)} can't write a {k}/{v} KV cache, so the engine would abort."
        yield Note("error", text, *plain)
    elif settings.flash_attention == "off":
        if "Q" in v:
            automatic = partial(change_settings, flash_attention="auto")
            yield Note(
                "error", "A quantized V cache needs flash attention.", "Turn it on", automatic
            )
    elif unable := [d.name for d in holders if not d.backend.runs_attention(k, v)]:
        forced = settings.flash_attention == "on" or "Q" in v
        outcome = "attention runs on the CPU" if forced else "flash attention turns off"
        text = f"{', '.join(unable)} has no flash attention for a {k}/{v} KV cache, so {outcome}."
        yield Note("warning", text, *plain)
    elif figures.certainty is Certainty.CONFIRMED and not figures.flash_attention:
        text = "Flash attention turns off for this placement, which enlarges the compute buffer."
        yield Note("warning", text)


def _loading(figures: Figures) -> Iterator[Note]:
    plan, host = figures.plan, figures.usage[CPU]
    to_cpu = any(rule.buffer == CPU for rule in compile_plan(plan).overrides)
    pins_host = any(device.pinned_buffer for device in plan.listed)
    if plan.maps_weights and to_cpu and pins_host and host.fits and (plan.cpu_experts or plan.pins):
        text = "With mmap, weights sent to the CPU aren't pinned, which slows prompt processing."
        yield Note("info", text, "Load without mmap", partial(change_settings, load_mode="none"))
    if plan.split_mode == "row" and not all(d.backend.splits_rows for d in plan.listed):
        text = "This engine loads split mode row only on SYCL and Hexagon."
        yield Note("error", text, "Split by layer", partial(replace, split_mode="layer"))
    if plan.context > plan.model.trained_context * (
        1 if plan.settings.unified else plan.settings.slots
    ):
        trained = f"{plan.model.trained_context:,}"
        yield Note("info", f"The context is longer than the {trained} tokens it was trained on.")


def _limit_growth(figures: Figures, plan: Plan) -> Plan:
    """Checkpoints get up to half of the spare host memory, and the prompt cache the rest."""
    growth, room = figures.growth, max(figures.usage[CPU].spare, 0)
    if growth.checkpoint * growth.checkpoints > room // 2:
        each_round = growth.checkpoint * plan.settings.sequences
        count = room // 2 // each_round
        plan, room = change_settings(plan, checkpoints=count), room - count * each_round
    else:
        room -= growth.checkpoint * growth.checkpoints
    if growth.prompt_cache is None or growth.prompt_cache > room:
        plan = change_settings(plan, prompt_cache_mib=room // MIB)
    return plan


def _growth(figures: Figures) -> Iterator[Note]:
    growth, host = figures.growth, figures.usage[CPU]
    spare = max(host.spare, 0)
    has_room = growth.prompt_cache is not None and figures.may_grow <= spare
    # A plan that the host can't even hold has a worse problem, and another note says so.
    if has_room or host.used > host.device.capacity:
        return
    parts = []
    if growth.prompt_cache is None:
        parts.append("a prompt cache without a limit")
    elif growth.prompt_cache:
        parts.append(f"{format_size(growth.prompt_cache)} of prompt cache")
    if growth.checkpoints:
        parts.append(f"{format_size(growth.checkpoint * growth.checkpoints)} of checkpoints")
    left = f"only {format_size(spare)}" if spare else "nothing"
    text = (
        f"As it is used, llama-server may grow by {' and '.join(parts)}, and host memory has "
        f"{left} to spare."
    )
    yield Note("warning", text, "Limit it to what fits", partial(_limit_growth, figures))


def _unsized(figures: Figures) -> Iterator[Note]:
    for text in figures.unsized:
        yield Note("warning", f"{text}.")


def _hidden_cards(figures: Figures) -> Iterator[Note]:
    machine = figures.plan.machine
    if machine.whole:
        variables = " ".join("=".join(pair) for pair in machine.seen_with)
        count = len(machine.whole.devices) - len(machine.devices)
        hides = f"hides {plural(count, 'card')} and " if count > 0 else ""
        text = f"{variables} {hides}numbers the cards anew. They are named as llama.cpp sees them."
        yield Note("info", text, "Use every card", with_every_card)


def _build(figures: Figures) -> Iterator[Note]:
    if figures.build.reserves_all_logits:
        text = (
            f"These figures are for {figures.build.title}, an older build. It reserves logits for "
            "a whole micro-batch, so its compute buffer is larger than a current build's."
        )
        yield Note("info" if figures.fits else "warning", text)


def _needs_one_cache_type(model: Model) -> bool:
    """With latent attention, the values are a view of the keys."""
    return bool(model.number("attention.key_length_mla")) or model.architecture in (
        "deepseek4",
        "deepseek41",
    )


def _problem(figures: Figures) -> Iterator[Note]:
    if not figures.problem:
        return
    settings = figures.plan.settings
    text = figures.problem
    if figures.certainty is Certainty.INSTANT:
        text += f" The figures are {'not confirmed' if figures.layer_context else 'weights only'}."
    if settings.cache_k != settings.cache_v and _needs_one_cache_type(figures.plan.model):
        one_type = partial(change_settings, cache_v=settings.cache_k)
        yield Note("error", text, "Give V the same type", one_type)
    else:
        yield Note("error", text)


_CHECKS = (
    _problem,
    _capacity,
    _unsized,
    _growth,
    _cache_types,
    _types,
    npu_notes,
    _build,
    _strays,
    _balance,
    _loading,
    _hidden_cards,
)


def is_refused(figures: Figures) -> bool:
    """Whether the load would fail for a reason that a dry run doesn't show, or shows as a crash."""
    checks = (_cache_types, npu_notes, _loading)
    return any(note.level == "error" for check in checks for note in check(figures))


def notes_for(figures: Figures) -> list[Note]:
    """The gravest first."""
    notes = [note for check in _CHECKS for note in check(figures)]
    return sorted(notes, key=lambda note: _ORDER[note.level])
