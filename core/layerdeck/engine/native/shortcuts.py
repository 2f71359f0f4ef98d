"""Ways to spare a dry run work that can't change its figures.

The engine builds and splits about nine graphs for one context, and asks the devices about every
node of each. A Python callback costs more than all else that the engine does with a node.
"""

import re
from collections.abc import Sequence
from ctypes import addressof, c_int, c_void_p, create_string_buffer
from typing import Any, NamedTuple

from layerdeck.base.ggml_types import BY_ID
from layerdeck.engine.native import ggml
from layerdeck.engine.native.log import Log, mute, unmute
from layerdeck.engine.native.operations import ATTENTION, CHECKED
from layerdeck.engine.native.structs import Tensor
from layerdeck.engine.native.virtual import VirtualDevice

_TENSOR_LINE = b"create_tensor: loading tensor "
_GRAPH_LINE = b"graph_reserve: reserving"
_AFTER_ATTENTION_PROBES = b"resolve_fused_ops: resolving fused DeepSeek"
_CHATTER = (b"tensor ", b"llama_graph_n_input", b"llama_model_loader: - ", b"print_info: ")
_MATCH_ALL = create_string_buffer(b"")
_QUANTIZED = frozenset(code for code, kind in BY_ID.items() if kind.quantized)
_node_count = ggml.function("ggml_graph_n_nodes", c_int, c_void_p)
_nodes = ggml.function("ggml_graph_nodes", c_void_p, c_void_p)


class GraphFacts(NamedTuple):
    """What holds for a model's graph under some settings, wherever its tensors are placed."""

    all_supported: bool  # by every device
    plain_nodes: bool  # no node takes more than its bytes, on any device


def inspect(graph: int, devices: Sequence[VirtualDevice]) -> GraphFacts:
    operations = [device.operations for device in devices]
    supported = plain = True
    for address in (c_void_p * _node_count(graph)).from_address(_nodes(graph)):
        node = Tensor.from_address(address)
        if node.op in CHECKED:
            supported = supported and all(each.supports(0, address) for each in operations)
        if node.type in _QUANTIZED:
            plain = False  # a view of it may be copied, with rows of any length
        elif node.op == ATTENTION:
            plain = plain and not any(each.pads(address) for each in operations)
    return GraphFacts(supported, plain)


class SteeringLog(Log):
    """The engine logs each tensor and graph just before it works on it, so we can step in there."""

    def __init__(
        self,
        lines: list[str],
        rules: Sequence[tuple[str, int]],
        devices: Sequence[VirtualDevice],
        hopeful: bool,
        probes_exactly: bool,
    ) -> None:
        super().__init__(lambda _, line: lines.append(line))
        self._rules = [(re.compile(pattern.encode()).search, kind) for pattern, kind in rules]
        self._devices = devices
        self._hopeful = hopeful
        self._supports_all = hopeful and not probes_exactly
        self._lines = lines
        self.exact_lines = 0  # how many were logged before all operations counted as supported
        self.muted = False
        self._first_rule: Any = None
        self.sizes_count = True

    def steer_rules(self, address: int) -> None:
        """The engine compiles every rule anew for every tensor. It gets only the winner instead."""
        if self._rules:
            self._first_rule = (c_void_p * 2).from_address(address)

    def receive(self, level: int, text: bytes) -> None:
        if text.startswith(_TENSOR_LINE):
            if self._first_rule:
                self._pick_rule(text[len(_TENSOR_LINE) : -1])
        elif text.startswith(_GRAPH_LINE):
            for device in self._devices:
                device.answer_natively(self._supports_all, self.sizes_count)
            if self._supports_all and self._devices:
                self._mute()
        elif text.startswith(_AFTER_ATTENTION_PROBES):
            if self._hopeful and not self._supports_all:
                self._supports_all, self.exact_lines = True, len(self._lines)
        elif not (text.startswith(_CHATTER) and text.endswith(b"\n")):
            super().receive(level, text)

    def _mute(self) -> None:
        """Each graph logs hundreds of lines. Those that matter follow a request for a name."""
        self.muted = True
        for device in self._devices:
            device.on_named = self.unmute
        mute()

    def unmute(self) -> None:
        self.muted = False
        unmute()

    def _pick_rule(self, name: bytes) -> None:
        for search, buffer_type in self._rules:
            if search(name):
                self._first_rule[:] = addressof(_MATCH_ALL), buffer_type
                return
        self._first_rule[0] = None  # ends the list
