"""The Meta device, which in tensor mode stands for all cards and gives each a slice of a tensor.

Mirrors ggml-backend-meta.cpp: *_get_host_buffer_type, *_alloc_buffer_n
Mirrors ggml-cuda.cu: ggml_backend_cuda_comm_init; allreduce.cu: GGML_CUDA_AR_COPY_MAX_BYTES
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, c_int, c_void_p

from layerdeck.base.units import MIB
from layerdeck.engine.native import ggml, structs
from layerdeck.engine.native.aborts import refusing_on_abort
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.hardware import backends
from layerdeck.hardware.machine import Device

ABORTS = "llama.cpp aborts when it splits this model by tensor"
_PAIR_STAGING = 32 * MIB
_allocate_tensors = ggml.function(
    "ggml_backend_buft_alloc_buffer_n", c_void_p, c_void_p, POINTER(c_void_p), c_int
)
_host_buffer_type = ggml.function("ggml_backend_dev_host_buffer_type", c_void_p, c_void_p)
# ggml never forgets a Meta device. It finds one again by its cards' addresses, and goes on using
# their buffer types, so no other device may ever take the place of one of these.
_wrapped: set[VirtualDevice] = set()


def staging_buffers(devices: Sequence[Device], env: Mapping[str, str]) -> dict[str, int]:
    """What the cards allocate for each context to pass results to each other, by buffer name.

    The back end takes this past ggml's buffer types, so no dry run can see it. CUDA and ROCm have
    such a route of their own for exactly two cards.
    """
    if [device.backend for device in devices] not in ([backends.CUDA] * 2, [backends.ROCM] * 2):
        return {}
    if env.get("GGML_CUDA_ALLREDUCE", "internal") not in ("internal", "nccl"):
        return {}
    return {device.buffer: _PAIR_STAGING for device in devices}


@contextmanager
def wrapping(devices: Sequence[VirtualDevice]) -> Iterator[None]:
    """Make these devices ready to be the cards of a Meta device.

    That has a pinned buffer only if all its cards answer with the very same one. Real cards of one
    back end do, whereas each virtual device has its own under the same name.
    """
    _wrapped.update(devices)
    getters: dict[bytes, int] = {}
    with ExitStack() as stack:
        for device in devices:
            if pinned := _host_buffer_type(device.address):
                name = ggml.buffer_type_name(pinned)
                first = getters.setdefault(name, device.struct.get_host_buffer_type)
                stack.enter_context(
                    structs.replacing([device.struct], "get_host_buffer_type", first)
                )
        yield


@contextmanager
def restoring(tensors: Sequence[int]) -> Iterator[None]:
    """Put these tensors back in their own buffers at the end of the block."""
    watched = [structs.Tensor.from_address(address) for address in tensors]
    before = [(tensor.buffer, tensor.data) for tensor in watched]
    try:
        yield
    finally:
        for tensor, (buffer, data) in zip(watched, before, strict=True):
            tensor.buffer, tensor.data = buffer, data


@contextmanager
def sliced(buffer_type: int, groups: Sequence[Sequence[int]]) -> Iterator[None]:
    """Put each group of tensors in a Meta buffer, as a real load does and a dry run doesn't.

    Each card's buffer type is asked to allocate its slices, and the caller must answer for it.
    """
    buffers: list[int] = []

    def allocate() -> None:
        for group in groups:
            tensors = (c_void_p * len(group))(*group)
            buffers.append(_allocate_tensors(buffer_type, tensors, len(group)))

    try:
        with restoring([tensor for group in groups for tensor in group]):
            refusing_on_abort(allocate, ABORTS)
            yield
    finally:
        for buffer in buffers:
            ggml.free_buffer(buffer)
