"""Sizes a draft that is coupled to its model, by setting both up as llama-server does.

Mirrors speculative.cpp: common_speculative_impl_draft_*, *::common_speculative_init_result
"""

import ctypes
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, addressof, c_size_t, c_void_p
from itertools import pairwise
from typing import Any, NamedTuple

import llama_cpp

from layerdeck.base.errors import RefusedError
from layerdeck.engine.messages import DryRunReport, DryRunRequest, SpeculationReport
from layerdeck.engine.native import dry_run, ggml, measure, parameters, structs
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Transcript
from layerdeck.engine.native.virtual import VirtualDevice, address_of
from layerdeck.plan import speculation
from layerdeck.plan.settings import Settings

_DRAFT_CANDIDATES = 10  # The server's drafts sample from this many tokens.
_EAGLE3_LAYERS = 3
_BLOCK_TYPE_BY_VARIANT = {
    llama_cpp.LLAMA_DFLASH_VARIANT_DFLASH: speculation.DFLASH,
    llama_cpp.LLAMA_DFLASH_VARIANT_DFLASH2: "draft-dflash2",
    llama_cpp.LLAMA_DFLASH_VARIANT_DSPARK: "draft-dspark",
    llama_cpp.LLAMA_DFLASH_VARIANT_LILICORR: "draft-lilicorr",
}
# These choose their tokens from hidden states, so they have no sampler and keep every row.
_SCORING_VARIANTS = (
    llama_cpp.LLAMA_DFLASH_VARIANT_DFLASH2,
    llama_cpp.LLAMA_DFLASH_VARIANT_LILICORR,
)

# The engine keeps hidden states on a card only if the card has events. It never waits for one in
# a dry run, so one event that is never freed serves for all.
_EVENT_OWNER = structs.Device(event_free=address_of(ggml.returns_true))
_EVENT = (c_void_p * 2)(addressof(_EVENT_OWNER))
_NEW_EVENT = CFUNCTYPE(c_void_p, c_void_p)(lambda _: addressof(_EVENT))


class _Side(NamedTuple):
    """The model's, or the draft's."""

    model: Any
    context: Any


def _buffer_types(devices: list[VirtualDevice]) -> list[int]:
    return [kind for device in devices for kind in device.buffer_types]


@contextmanager
def _lending_memory(devices: list[VirtualDevice]) -> Iterator[Counter[str]]:
    """Let the engine make its buffers for hidden states, and count them.

    They come from the host's memory, but are never touched.
    """
    prototype = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
    from_host = prototype(structs.BufferType.from_address(cpu_device().buffer_type).alloc_buffer)
    lent: Counter[str] = Counter()

    def allocate(buffer_type: int, size: int) -> Any:
        lent[ggml.buffer_type_name(buffer_type).decode()] += size
        # The host aligns less strictly than a card, so the tensor may start a little way in.
        return from_host(buffer_type, size + ggml.buffer_type_alignment(buffer_type))

    hook = prototype(allocate)
    native = [structs.Device.from_address(device.address) for device in devices]
    before = [device.event_new for device in native]
    for device in native:
        device.event_new = address_of(_NEW_EVENT)
    try:
        with measure._answering("alloc_buffer", hook, _buffer_types(devices)):
            yield lent
    finally:
        for device, original in zip(native, before, strict=True):
            device.event_new = original


def _read_layers(target: _Side, draft: _Side) -> list[int]:
    """The layers of the model whose input the draft reads."""
    count = llama_cpp.llama_model_target_layer_ids_n(draft.model)
    layers = list(llama_cpp.llama_model_target_layer_ids(draft.model)[:count]) if count else []
    available = llama_cpp.llama_model_n_layer(target.model)
    if beyond := [layer for layer in layers if not 0 <= layer <= available]:
        raise RefusedError(
            f"It reads layer {beyond[0]} of a model that has {available}, so it was made for "
            "another model."
        )
    return layers


def _couple_mtp(target: _Side, draft: _Side, devices: list[VirtualDevice]) -> Counter[str]:
    other = llama_cpp.llama_get_ctx_other(draft.context)
    shares_cache = other == target.context
    llama_cpp.llama_set_embeddings_nextn(target.context, True, shares_cache)
    llama_cpp.llama_set_embeddings_nextn(draft.context, True, True)
    if shares_cache or llama_cpp.llama_model_n_layer_nextn(draft.model) > 1:
        return Counter()
    with _lending_memory(devices) as lent:
        on_device = llama_cpp.llama_set_embeddings_nextn_dev(target.context, True)
    if on_device and llama_cpp.llama_set_ctx_state_src(draft.context, target.context):
        return lent
    llama_cpp.llama_set_ctx_state_src(draft.context, None)
    llama_cpp.llama_set_embeddings_nextn_dev(target.context, False)
    return Counter()


def _couple_eagle3(target: _Side, draft: _Side) -> None:
    layers = _read_layers(target, draft)
    if len(layers) != _EAGLE3_LAYERS:
        raise RefusedError(f"It is no EAGLE3 draft, which {speculation.EAGLE3} needs.")
    for layer in layers:
        if layer < llama_cpp.llama_model_n_layer(target.model):
            llama_cpp.llama_set_embeddings_layer_inp(target.context, layer, True)
        else:
            llama_cpp.llama_set_embeddings_nextn(target.context, True, False)
    llama_cpp.llama_set_embeddings_nextn(draft.context, True, True)


def _couple_block_draft(
    asked: frozenset[str], target: _Side, draft: _Side, devices: list[VirtualDevice]
) -> Counter[str]:
    variant = llama_cpp.llama_model_dflash_variant(draft.model)
    own_type = _BLOCK_TYPE_BY_VARIANT[variant]
    if asked not in ({speculation.DFLASH}, {own_type}):
        raise RefusedError(f"It runs as {own_type}, not as {' with '.join(sorted(asked))}.")
    layers = _read_layers(target, draft)
    for layer in layers:
        llama_cpp.llama_set_embeddings_layer_inp(target.context, layer, True)
    llama_cpp.llama_set_embeddings_nextn(draft.context, True, variant not in _SCORING_VARIANTS)
    llama_cpp.llama_set_causal_attn(draft.context, False)
    ascending = all(first < second for first, second in pairwise(layers))
    if not ascending or variant == llama_cpp.LLAMA_DFLASH_VARIANT_LILICORR:
        return Counter()
    with _lending_memory(devices) as lent:
        llama_cpp.llama_set_embeddings_layer_inp_dev(target.context, True)
    if llama_cpp.llama_supports_embd_row(draft.context):
        return lent
    llama_cpp.llama_set_embeddings_layer_inp_dev(target.context, False)
    return Counter()


def _couple(
    settings: Settings, target: _Side, draft: _Side, devices: list[VirtualDevice]
) -> Counter[str]:
    """Have the model hand its hidden states to the draft. Returns the buffers that hold them."""
    types = speculation.active_types(settings)
    hidden_states: Counter[str] = Counter()
    if speculation.EAGLE3 in types:
        _couple_eagle3(target, draft)
    if speculation.MTP in types:
        hidden_states += _couple_mtp(target, draft, devices)
    if asked := types & speculation.BLOCK_TYPES:
        hidden_states += _couple_block_draft(asked, target, draft, devices)
    return hidden_states


@contextmanager
def _samplers(count: int) -> Iterator[Any]:
    """One for each slot. They run on the draft's device, so they are part of its graph."""
    configs = (llama_cpp.llama_sampler_seq_config * count)()
    with ExitStack() as stack:
        for slot, config in enumerate(configs):
            defaults = llama_cpp.llama_sampler_chain_default_params()
            chain = llama_cpp.llama_sampler_chain_init(defaults)
            stack.callback(llama_cpp.llama_sampler_free, chain)
            top_k = llama_cpp.llama_sampler_init_top_k(_DRAFT_CANDIDATES)
            llama_cpp.llama_sampler_chain_add(chain, top_k)
            config.seq_id, config.sampler = slot, ctypes.cast(chain, c_void_p)
        yield configs


@contextmanager
def _draft_context(
    request: DryRunRequest, model: Any, target: _Side, log: Transcript
) -> Iterator[Any]:
    settings = request.spec.settings
    wanted = llama_cpp.llama_context_default_params()
    parameters.assign(wanted, parameters.draft_context_fields(settings))
    wanted.n_ctx = llama_cpp.llama_n_ctx(target.context)
    wanted.ctx_other = target.context
    if request.as_fitter:
        wanted.n_outputs_max = 0
    scores = llama_cpp.llama_model_dflash_variant(model) in _SCORING_VARIANTS
    with _samplers(0 if scores else settings.sequences) as samplers:
        wanted.samplers, wanted.n_samplers = samplers, len(samplers)
        context = llama_cpp.llama_init_from_model(model, wanted)
        if not context:
            raise RefusedError(f"llama.cpp can't set it up: {log.cause('no reason given')}.")
        try:
            yield context
        finally:
            llama_cpp.llama_free(context)


def _compute(side: _Side, outputs: int, as_fitter: bool, buffer_types: list[int]) -> Counter[str]:
    if as_fitter:
        outputs = llama_cpp.llama_n_ubatch(side.context)
    return Counter(measure.reserve_prompt_graph(side.context, buffer_types, outputs).buffers)


def _virtual_devices(request: DryRunRequest) -> list[VirtualDevice]:
    return [dry_run._virtual(device, request.spec.env) for device in request.devices]


def size_speculation(
    request: DryRunRequest, draft_request: DryRunRequest, has_own_file: bool
) -> SpeculationReport:
    """Without a file of its own, the draft is a second context on the model's weights."""
    with Transcript().listening():
        cpu_device()  # Starting the engine here keeps its own errors out of the model's log.
    settings, as_fitter, log = request.spec.settings, request.as_fitter, Transcript()
    target_devices, draft_devices = _virtual_devices(request), _virtual_devices(draft_request)
    devices = list(dict.fromkeys((*target_devices, *draft_devices)))
    buffer_types = _buffer_types(devices)
    outputs = parameters.context_fields(settings)["n_outputs_max"]
    draft_outputs = parameters.draft_context_fields(draft_request.spec.settings)["n_outputs_max"]
    with log.listening(), ExitStack() as stack:
        model = stack.enter_context(dry_run._model(request, target_devices, log))
        target = _Side(model, stack.enter_context(dry_run._context(request, model, log)))
        if has_own_file:
            model = stack.enter_context(dry_run._model(draft_request, draft_devices, log))
        draft = _Side(model, stack.enter_context(_draft_context(draft_request, model, target, log)))

        # The server reserves each graph before the two are coupled, and again at the first
        # request. A compute buffer then grows where it must, and never shrinks.
        alone = _compute(target, outputs, as_fitter, buffer_types)
        compute = _compute(draft, draft_outputs, as_fitter, buffer_types)
        hidden_states = _couple(settings, target, draft, devices)
        growth = _compute(target, outputs, as_fitter, buffer_types) - alone
        compute |= _compute(draft, draft_outputs, as_fitter, buffer_types)
        allocations = measure.weights_and_caches(draft.context, buffer_types)
    return SpeculationReport(
        DryRunReport(allocations, dict(compute), moe_cache={}, homes=[], flash_attention=True),
        dict(hidden_states + growth),
    )
