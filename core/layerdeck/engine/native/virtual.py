"""A ggml device made of callbacks. It holds nothing, but the engine sizes buffers for it."""

import ctypes
from collections.abc import Callable, Iterable, Mapping
from ctypes import CFUNCTYPE, POINTER, addressof, c_bool, c_int, c_size_t, c_void_p
from typing import Any

from layerdeck.engine.native import ggml, structs
from layerdeck.engine.native.operations import Operations
from layerdeck.engine.native.structs import address_of
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.machine import Device

_HOST_ALIGNMENT = 32
_REPORTED_MEMORY = 1 << 40  # the split is always explicit, so the engine never reads it


class VirtualDevice:
    """A described device as ggml sees it. It must outlive every model that lists it."""

    def __init__(self, device: Device, env: Mapping[str, str]) -> None:
        self._described = device
        self._kept: list[Any] = []
        self._name = self._text(device.name)
        self._label = device.name.encode()
        self.struct = structs.Device()
        self.address = addressof(self.struct)
        backend = device.backend
        operations = self.operations = Operations(backend, env)
        cpu_buffer_type = ggml.device_buffer_type(ggml.device_by_type(ggml.CPU_DEVICE))
        is_npu = backend is backends.HEXAGON

        own = self._buffer_type(device.buffer, backend.alignment)
        self.buffer_type = addressof(own)
        if operations.adds_to_sizes:
            own.get_alloc_size = self._callback(operations.get_alloc_size, c_size_t, 2)
        if largest := hexagon.limits(env).dynamic if is_npu else backend.largest_buffer:
            own.get_max_size = self._constant(largest, c_size_t)
        self.buffer_types = [self.buffer_type]
        unpinned = is_npu and hexagon.switched_off(env, "GGML_HEXAGON_HOSTBUF")
        if device.pinned_buffer and not unpinned:
            pinned = self._buffer_type(device.pinned_buffer, 128 if is_npu else _HOST_ALIGNMENT)
            pinned.is_host = address_of(ggml.returns_true)
            # The logits' buffer is really allocated, even in a dry run.
            pinned.alloc_buffer = structs.BufferType.from_address(cpu_buffer_type).alloc_buffer
            self.buffer_types.append(addressof(pinned))
            self.struct.get_host_buffer_type = self._constant(addressof(pinned), c_void_p)

        usable = set(self.buffer_types if backend.reads_host else self.buffer_types[:1])
        if backend.reads_host and not backend.pinned_buffer:
            usable.add(cpu_buffer_type)
        self._fill_device(operations, usable)

    def _keep(self, value: Any) -> Any:
        self._kept.append(value)
        return value

    def _callback(self, body: Callable[..., Any], result: Any, pointers: int = 1) -> int | None:
        return address_of(self._keep(CFUNCTYPE(result, *[c_void_p] * pointers)(body)))

    def _constant(self, value: int, result: Any) -> int | None:
        return self._callback(lambda _: value, result)

    def _text(self, text: str) -> int | None:
        stored = self._keep(ctypes.create_string_buffer(text.encode()))
        return self._constant(addressof(stored), c_void_p)

    def _buffer_type(self, name: str, alignment: int) -> structs.BufferType:
        made = structs.BufferType(
            get_name=self._text(name),
            get_alignment=self._constant(alignment, c_size_t),
            alloc_buffer=self._constant(0, c_void_p),
            device=self.address,
        )
        self._keep(made)
        return made

    def _fill_device(self, operations: Operations, usable: set[int]) -> None:
        device = self.struct
        registry = structs.Registry(ggml.BACKEND_API_VERSION, get_name=self._name)
        self.backend = structs.Backend(
            guid=addressof(self._keep(ctypes.create_string_buffer(16))),
            get_name=self._name,
            free=address_of(ggml.returns_true),
            device=self.address,
        )
        if operations.fuses:
            self.backend.graph_optimize = self._callback(operations.graph_optimize, None, 3)
        self._keep(registry)
        memory = CFUNCTYPE(None, c_void_p, POINTER(c_size_t), POINTER(c_size_t))
        device.reg = addressof(registry)
        device.get_name = device.get_description = self._name
        device.get_memory = address_of(self._keep(memory(self._report_memory)))
        device.get_type = self._constant(ggml.GPU_DEVICE, c_int)
        device.get_props = self._callback(self._report_properties, None, 2)
        device.init_backend = self._constant(addressof(self.backend), c_void_p)
        device.get_buffer_type = self._constant(self.buffer_type, c_void_p)
        device.supports_op = self._callback(operations.supports_op, c_bool, 2)
        device.supports_buft = self._callback(lambda _, kind: kind in usable, c_bool, 2)
        if self._described.backend.offloads != "never":
            device.offload_op = self._callback(operations.offload_op, c_bool, 2)

    def _report_memory(self, _device: int, free: Any, total: Any) -> None:
        free[0] = total[0] = _REPORTED_MEMORY

    def _report_properties(self, _device: int, address: int) -> None:
        described = self._described
        properties = structs.DeviceProps(
            name=self._label,
            description=self._label,
            memory_free=_REPORTED_MEMORY,
            memory_total=_REPORTED_MEMORY,
            type=ggml.GPU_DEVICE,
            asynchronous=described.backend.pipelines,
            events=described.backend.pipelines,
            host_buffer=len(self.buffer_types) > 1,
            mmap_support=described.allows_mmap,
        )
        ctypes.memmove(address, addressof(properties), ctypes.sizeof(properties))


def buffer_types_of(devices: Iterable[VirtualDevice]) -> list[int]:
    return [kind for device in devices for kind in device.buffer_types]
