"""Watches a run for the experts that each layer's router chooses.

Mirrors llama-graph.cpp: llm_graph_context::build_moe_ffn
"""

import ctypes
from ctypes import c_size_t, c_void_p

import llama_cpp

from layerdeck.engine.native import ggml, structs

_NAME = b"ffn_moe_topk-"
_read = ggml.function("ggml_backend_tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)


class RoutingWatch:
    """Keeps the latest choice of each layer. Its `callback` goes into the context's `cb_eval`."""

    def __init__(self) -> None:
        self.chosen: dict[int, list[int]] = {}  # by layer, for the last token that was evaluated
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self._see)

    def _see(self, address: int, is_question: bool, _data: object) -> bool:
        """Say whether a tensor is wanted or, once a wanted one has been computed, read it."""
        tensor = structs.Tensor.from_address(address)
        layer = tensor.name.removeprefix(_NAME)
        is_wanted = tensor.name.startswith(_NAME) and layer.isdigit() and tensor.ne[1] > 0
        if is_question:
            return bool(is_wanted)
        if is_wanted:
            # The tensor is a view into the whole ranking, so its rows are further apart than long.
            row = (ctypes.c_int32 * tensor.ne[0])()
            _read(address, row, (tensor.ne[1] - 1) * tensor.nb[1], ctypes.sizeof(row))
            self.chosen[int(layer)] = list(row)
        return True
