"""ggml's internal C structs, as of back-end interface version 3."""

from ctypes import (
    CFUNCTYPE,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
)
from typing import Any


def _pointers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names.split()]


class BufferType(Structure):
    _fields_ = _pointers(
        "get_name alloc_buffer alloc_buffer_n get_alignment get_max_size get_alloc_size "
        "get_alloc_size_n is_host device context"
    )


class Device(Structure):
    _fields_ = _pointers(
        "get_name get_description get_memory get_type get_props init_backend get_buffer_type "
        "get_host_buffer_type buffer_from_host_ptr supports_op supports_buft offload_op "
        "event_new event_free event_synchronize reg context"
    )


class Stream(Structure):
    """What ggml calls a backend."""

    _fields_ = _pointers(
        "guid get_name free set_tensor_async get_tensor_async set_tensor_2d_async "
        "get_tensor_2d_async cpy_tensor_async synchronize graph_plan_create graph_plan_free "
        "graph_plan_update graph_plan_compute graph_compute event_record event_wait "
        "graph_optimize device context"
    )


class OptimizerHooks(Structure):
    """What a stream's `graph_optimize` is handed, to keep a tensor allocated until a later node."""

    _fields_ = (
        ("add_alloc_dep", CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)),
        ("user_data", c_void_p),
    )


class Registry(Structure):
    _fields_ = (
        ("api_version", c_int),
        *_pointers("get_name get_device_count get_device get_proc_address context"),
    )


class Properties(Structure):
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
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int * 16),
        ("flags", c_int),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
    )
