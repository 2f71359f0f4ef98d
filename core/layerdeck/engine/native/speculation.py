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
from layerdeck.engine.native import ggml, loading, measure, parameters, structs
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Log
from layerdeck.engine.native.measure import Devices
from layerdeck.engine.native.structs import address_of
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
_EVENT = structs.Event(device=addressof(_EVENT_OWNER))
_NEW_EVENT = CFUNCTYPE(c_void_p, c_void_p)(lambda _: addressof(_EVENT))


class _Side(NamedTuple):
    """The target, which is the model that is drafted for, or the draft."""

    model: Any
    context: Any


@contextmanager
def _lending_memory(devices: Devices) -> Iterator[Counter[str]]:
    """Let the engine make its buffers for hidden states, and count them.

    They come from the host's memory, but are never touched.
    """
    prototype = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
    from_host = prototype(structs.BufferType.from_address(cpu_device().buffer_type).alloc_buffer)

    def allocate(buffer_type: int, size: int) -> Any:
        # The host aligns less strictly than a card, so the tensor may start a little way in.
        return from_host(buffer_type, size + ggml.buffer_type_alignment(buffer_type))

    with (
        structs.replacing([device.struct for device in devices], "event_new", _NEW_EVENT),
        measure.counting_buffers(devices, allocate) as lent,
    ):
        yield lent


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


def _couple_mtp(target: _Side, draft: _Side, devices: Devices) -> Counter[str]:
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
    asked: frozenset[str], target: _Side, draft: _Side, devices: Devices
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


def _couple(settings: Settings, target: _Side, draft: _Side, devices: Devices) -> Counter[str]:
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
    """Make a sampler for each slot. They run on the draft's device, as part of its graph."""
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
def _draft_context(request: DryRunRequest, model: Any, target: _Side, log: Log) -> Iterator[Any]:
    settings = request.spec.settings
    fields = parameters.draft_context_fields(settings)
    fields |= {"n_ctx": llama_cpp.llama_n_ctx(target.context), "ctx_other": target.context}
    scores = llama_cpp.llama_model_dflash_variant(model) in _SCORING_VARIANTS
    with _samplers(0 if scores else settings.sequences) as samplers:
        fields |= {"samplers": samplers, "n_samplers": len(samplers)}
        with loading.context_of(request, model, log, **fields) as context:
            yield context


def _compute(side: _Side, outputs: int, as_fitter: bool, devices: Devices) -> Counter[str]:
    if as_fitter:
        outputs = llama_cpp.llama_n_ubatch(side.context)
    return measure.reserve_prompt_graph(side.context, devices, outputs).buffers


def size_speculation(request: DryRunRequest, draft_request: DryRunRequest) -> SpeculationReport:
    """Size a draft beside its target. One without a file is a second context on the same model."""
    settings, as_fitter, log = request.spec.settings, request.as_fitter, Log()
    devices = list(dict.fromkeys(loading.devices_of(request) + loading.devices_of(draft_request)))
    outputs = parameters.context_fields(settings)["n_outputs_max"]
    draft_outputs = parameters.draft_context_fields(draft_request.spec.settings)["n_outputs_max"]
    with ExitStack() as stack:
        model = stack.enter_context(loading.model_of(request, log))
        target = _Side(model, stack.enter_context(loading.context_of(request, model, log)))
        if settings.draft_model:
            model = stack.enter_context(loading.model_of(draft_request, log))
        draft = _Side(model, stack.enter_context(_draft_context(draft_request, model, target, log)))

        # The server reserves each graph before the two are coupled, and again at the first
        # request. A compute buffer then grows where it must, and never shrinks.
        alone = _compute(target, outputs, as_fitter, devices)
        compute = _compute(draft, draft_outputs, as_fitter, devices)
        hidden_states = _couple(settings, target, draft, devices)
        growth = _compute(target, outputs, as_fitter, devices) - alone
        compute |= _compute(draft, draft_outputs, as_fitter, devices)
        allocations = measure.weights_and_caches(draft.context, devices)
    return SpeculationReport(
        DryRunReport(allocations, dict(compute), moe_cache={}, homes=[], flash_attention=True),
        dict(hidden_states + growth),
    )
