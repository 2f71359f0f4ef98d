"""The engine's real devices, local and over RPC."""

from collections.abc import Iterable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_void_p
from typing import Any, NamedTuple

import llama_cpp

from layerdeck.base.errors import EngineError
from layerdeck.engine.messages import EngineInfo, FoundDevice
from layerdeck.engine.native import ggml


class NativeDevice(NamedTuple):
    name: str
    buffer: str
    address: int
    buffer_type: int


def _wrap(address: int) -> NativeDevice:
    buffer_type = ggml.device_buffer_type(address)
    name, buffer = ggml.device_name(address), ggml.buffer_type_name(buffer_type)
    return NativeDevice(name.decode(), buffer.decode(), address, buffer_type)


def cpu_device() -> NativeDevice:
    ggml.start()
    return _wrap(ggml.device_by_type(ggml.CPU_DEVICE))


def local_devices() -> list[NativeDevice]:
    """The registered devices that can hold layers."""
    ggml.start()
    addresses = map(ggml.device_at, range(ggml.device_count()))
    kinds = (ggml.GPU_DEVICE, ggml.INTEGRATED_DEVICE)
    return [_wrap(address) for address in addresses if ggml.device_type(address) in kinds]


def _rpc_function(name: str, result: Any, *arguments: Any) -> Any:
    ggml.start()
    registry = ggml.registry_by_name(b"RPC")
    if not registry:
        raise EngineError("This engine was built without RPC; rebuild it with -DGGML_RPC=ON.")
    return CFUNCTYPE(result, *arguments)(ggml.registry_function(registry, name.encode()))


def rpc_devices(endpoints: Iterable[str]) -> list[NativeDevice]:
    """Connect to RPC servers. They stay out of the registry, so other models don't get them."""
    devices = []
    for endpoint in endpoints:
        add_server = _rpc_function("ggml_backend_rpc_add_server", c_void_p, c_char_p)
        registry = add_server(endpoint.encode())
        if not registry:
            raise EngineError(f"No llama.cpp RPC server of this version answers at {endpoint}.")
        count = ggml.registry_device_count(registry)
        devices += [_wrap(ggml.registry_device_at(registry, index)) for index in range(count)]
    return devices


def serve_cpu(endpoint: str, threads: int) -> None:
    """Offer this CPU as an RPC device. It returns only if the port can't be had."""
    signature = (c_char_p, c_char_p, c_size_t, c_size_t, POINTER(c_void_p))
    start_server = _rpc_function("ggml_backend_rpc_start_server", None, *signature)
    start_server(endpoint.encode(), None, threads, 1, (c_void_p * 1)(cpu_device().address))


def _describe(device: NativeDevice) -> FoundDevice:
    return FoundDevice(
        device.name,
        ggml.device_description(device.address).decode(errors="replace"),
        *ggml.device_memory(device.address),
        integrated=ggml.device_type(device.address) == ggml.INTEGRATED_DEVICE,
    )


def engine_info() -> EngineInfo:
    devices = tuple(map(_describe, local_devices()))
    registries = map(ggml.registry_at, range(ggml.registry_count()))
    names = tuple(ggml.registry_name(registry).decode() for registry in registries)
    return EngineInfo(llama_cpp.__version__, names, devices)


def describe_rpc(endpoints: Sequence[str]) -> list[FoundDevice]:
    return [_describe(device) for device in rpc_devices(endpoints)]
