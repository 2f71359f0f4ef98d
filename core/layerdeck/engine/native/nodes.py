"""Reads the nodes of a ggml graph. A node is given by its address."""

from ctypes import c_bool, c_char_p, c_int, c_void_p
from itertools import count
from typing import Any

from layerdeck.base.ggml_types import BY_ID
from layerdeck.engine.native import ggml
from layerdeck.engine.native.structs import Tensor

_LAST_OPERATION = "GLU"  # of those that we need; ggml_op_name would read on past its table


def _operation_codes() -> dict[str, int]:
    codes: dict[str, int] = {}
    numbers = count()
    while _LAST_OPERATION not in codes:
        code = next(numbers)
        codes[ggml.operation_name(code).decode()] = code
    return codes


CODES = _operation_codes()
_OP_OFFSET = Tensor.op.offset
_int_at = c_int.from_address
_node_count = ggml.function("ggml_graph_n_nodes", c_int, c_void_p)
_node_array = ggml.function("ggml_graph_nodes", c_void_p, c_void_p)
tensor_at = Tensor.from_address
is_contiguous = ggml.function("ggml_is_contiguous", c_bool, c_void_p)
# The name of the function that a unary or gated node applies, such as b"SIGMOID".
variant_of = ggml.function("ggml_op_desc", c_char_p, c_void_p)


def operation_of(address: int) -> int:
    return _int_at(address + _OP_OFFSET).value


def operations_of(addresses: list[int]) -> bytes:
    """The nodes' operations, one byte each, so that a regular expression can search them."""
    return bytes([_int_at(address + _OP_OFFSET).value for address in addresses])


def type_of(address: int) -> str:
    return BY_ID[_int_at(address).value].name


def node_array(graph: int, beyond: int = 0) -> Any:
    """The graph's own array of nodes. A slice of a graph has further nodes `beyond` its end."""
    return (c_void_p * (_node_count(graph) + beyond)).from_address(_node_array(graph))


def values_are_keys(attention: Tensor) -> bool:
    """Whether V is a view of K, as in latent attention, which keeps only one cache."""
    keys, values = tensor_at(attention.src[1]), tensor_at(attention.src[2])
    if not values.view_src:
        return False
    same_place = (values.view_src, values.view_offs) == (keys.view_src, keys.view_offs)
    return bool(same_place or values.view_src == attention.src[1])
