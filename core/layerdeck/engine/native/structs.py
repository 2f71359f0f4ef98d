"""C structs of ggml, llama and mtmd, with upstream's names. A test holds each against its header.

The functions of a struct's `iface` are listed here as fields of the struct itself.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any


def address_of(callback: Any) -> int | None:
    return ctypes.cast(callback, c_void_p).value


@contextmanager
def replacing(structs: Iterable[Structure], field: str, callback: Any) -> Iterator[None]:
    """For a while, put a callback, an address or None in this field of each struct."""
    originals = [(struct, getattr(struct, field)) for struct in structs]
    for struct, _ in originals:
        setattr(struct, field, address_of(callback))
    try:
        yield
    finally:
        for struct, original in originals:
            setattr(struct, field, original)


def _pointers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names.split()]


class BufferType(Structure):
    _fields_ = _pointers(
        "get_name alloc_buffer alloc_buffer_n get_alignment get_max_size get_alloc_size "
        "get_alloc_size_n is_host device context"
    )


class Buffer(Structure):
    _fields_ = (
        *_pointers(
            "free_buffer get_base init_tensor memset_tensor set_tensor get_tensor set_tensor_2d "
            "get_tensor_2d cpy_tensor clear reset set_tensor_n get_tensor_n cpy_tensor_n "
            "buft context"
        ),
        ("size", c_size_t),
        ("usage", c_int),
    )


class Device(Structure):
    _fields_ = _pointers(
        "get_name get_description get_memory get_type get_props init_backend get_buffer_type "
        "get_host_buffer_type buffer_from_host_ptr supports_op supports_buft offload_op "
        "event_new event_free event_synchronize reg context"
    )


class Backend(Structure):
    _fields_ = _pointers(
        "guid get_name free set_tensor_async get_tensor_async set_tensor_2d_async "
        "get_tensor_2d_async cpy_tensor_async synchronize graph_plan_create graph_plan_free "
        "graph_plan_update graph_plan_compute graph_compute event_record event_wait "
        "graph_optimize device context"
    )


class Event(Structure):
    _fields_ = _pointers("device context")


class GraphOptimizeParams(Structure):
    """What `graph_optimize` is handed, to keep a tensor allocated until a later node."""

    _fields_ = (
        ("add_alloc_dep", CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)),
        ("user_data", c_void_p),
    )


class Registry(Structure):
    _fields_ = (
        ("api_version", c_int),
        *_pointers("get_name get_device_count get_device get_proc_address context"),
    )


class DeviceProps(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("memory_free", c_size_t),
        ("memory_total", c_size_t),
        ("type", c_int),
        ("device_id", c_char_p),
        ("asynchronous", c_bool),
        ("host_buffer", c_bool),
        ("buffer_from_host_ptr", c_bool),
        ("events", c_bool),
        ("mmap_support", c_bool),
    )


class Tensor(Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", ctypes.c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int * 16),
        ("flags", c_int),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", ctypes.c_char * 64),
    )


class Graph(Structure):
    _fields_ = (
        ("size", c_int),
        ("n_nodes", c_int),
        ("n_leafs", c_int),
        ("nodes", POINTER(c_void_p)),
        *_pointers("grads grad_accs leafs use_counts"),
        ("visited_hash_set", c_void_p * 3),
        ("order", c_int),
        ("uid", ctypes.c_uint64),
    )


class TensorBuftOverride(Structure):
    _fields_ = (("pattern", c_char_p), ("buft", c_void_p))


class MtmdContextParams(Structure):
    """llama_cpp has it too, in a module that ignores where a bundle keeps its libraries."""

    _fields_ = (
        ("use_gpu", c_bool),
        ("device", c_void_p),
        ("print_timings", c_bool),
        ("n_threads", c_int),
        *_pointers("image_marker media_marker"),
        ("flash_attn_type", c_int),
        ("warmup", c_bool),
        ("image_min_tokens", c_int),
        ("image_max_tokens", c_int),
        *_pointers("cb_eval cb_eval_user_data"),
        ("batch_max_tokens", c_int),
        *_pointers("progress_callback progress_callback_user_data"),
    )
