"""Has libmtmd build a projector's graph on a virtual device, reading none of its weights.

Mirrors mtmd.cpp: mtmd_get_memory_usage; mtmd.h: mtmd_memory_usage; mtmd-subcontext.cpp: *::warmup
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError, RefusedError
from layerdeck.engine.messages import DryRunRequest, ProjectorReport, ProjectorRequest
from layerdeck.engine.native import ggml, loading, parameters, structs
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.dummy_buffers import DummyAllocator
from layerdeck.engine.native.log import Log
from layerdeck.engine.native.structs import MtmdContextParams
from layerdeck.engine.native.virtual import VirtualDevice

_SUPPORTS = CFUNCTYPE(c_bool, c_void_p, c_void_p)
_UNSET = -1


class _Usage(ctypes.Structure):
    """mtmd_memory_usage: any library's std::map, which is never read, and two numbers."""

    _fields_ = (("numbers", c_int * 32),)


class _Library:
    """The functions of the libmtmd that lies beside libllama."""

    def __init__(self) -> None:
        names = ("libmtmd.so", "libmtmd.dylib", "mtmd.dll", "libmtmd.dll")
        paths = [path for name in names if (path := ggml.LIBRARY_FOLDER / name).exists()]
        if not paths:
            raise EngineError("This installation's engine was built without libmtmd.")
        library = ctypes.CDLL(str(paths[0]))
        signature = ("PKc19mtmd_context_params", _Usage, c_char_p, MtmdContextParams)
        self.memory_usage = ggml.cpp_function(library, "mtmd_get_memory_usage", *signature)
        self.defaults = CFUNCTYPE(MtmdContextParams)(("mtmd_context_params_default", library))
        self._log = Log()
        self._receive = llama_cpp.llama_log_callback(lambda n, text, _: self._log.receive(n, text))
        CFUNCTYPE(None, c_void_p, c_void_p)(("mtmd_log_set", library))(self._receive, None)
        # The size of a std::map depends on the C++ library, so we find where the numbers begin by
        # making a call fail. That gives an empty map, and then image_max_tokens = -1. The search
        # skips the map's first 16 bytes, whose padding may hold anything.
        failure = self.memory_usage(b"", self.defaults())
        self._map_end: int = failure.numbers[:].index(_UNSET, 4)

    def measure(self, path: str, wanted: MtmdContextParams) -> tuple[int | None, bool]:
        """Load a projector. Gives its largest image's tokens, and whether they need one batch."""
        self._log = Log()
        usage = self.memory_usage(os.fsencode(path), wanted)
        if self._log.errors:  # The load itself is silenced, so only its failure is logged.
            raise RefusedError(f"llama.cpp rejects {Path(path).name}: {self._log.cause()}.")
        max_tokens, flags = usage.numbers[self._map_end : self._map_end + 2]
        return (None if max_tokens == _UNSET else max_tokens), bool(flags & 0xFF)


_library = cache(_Library)


@contextmanager
def _noting_output(address: int) -> Iterator[list[int]]:
    """Note the width and tokens of the graph's output: the last node that the device is shown."""
    device = structs.Device.from_address(address)
    answer, shape = _SUPPORTS(device.supports_op), [0, 0]

    def note(asked: int, node: int) -> Any:
        shape[:] = structs.Tensor.from_address(node).ne[:2]
        return answer(asked, node)

    with structs.replacing([device], "supports_op", _SUPPORTS(note)):
        yield shape


def _parameters(request: ProjectorRequest, cards: list[VirtualDevice]) -> MtmdContextParams:
    wanted: MtmdContextParams = _library().defaults()
    wanted.use_gpu = bool(cards)
    wanted.device = cards[0].address if cards else None
    wanted.flash_attn_type = parameters.FLASH_ATTENTION[request.flash_attention]
    wanted.warmup = True  # A server that skips it reserves the buffer at its first image.
    wanted.image_min_tokens = request.min_tokens or _UNSET
    wanted.image_max_tokens = request.max_tokens or _UNSET
    return wanted


@lru_cache(32)
def size_projector(request: ProjectorRequest) -> ProjectorReport:
    allocator = DummyAllocator()
    with Log().listening():
        cpu = cpu_device()
        cards = [loading.virtual_device(request.device, request.env)] if request.device else []
        wanted = _parameters(request, cards)
        with allocator.allocating(cards), _noting_output(wanted.device or cpu.address) as output:
            max_tokens, needs_one_batch = _library().measure(request.path, wanted)
    held, (width, tokens) = allocator.held(), output
    if not held.weights or not held.compute:
        raise EngineError("libmtmd reserved no buffers for it.")
    return ProjectorReport(held, width, tokens, max_tokens, needs_one_batch)


@lru_cache(32)
def _input_width(standin: str) -> int:
    with loading.model_from_file(standin, loading.NO_ALLOC, Log()) as model:
        return int(llama_cpp.llama_model_n_embd_inp(model))


def input_width(request: DryRunRequest) -> int:
    """The width of the embeddings that a model takes, which for some is a multiple of its own."""
    return _input_width(request.path)
