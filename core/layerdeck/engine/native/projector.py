"""Has libmtmd build a projector's graph on a virtual device, reading none of its weights.

Mirrors mtmd.cpp: mtmd_get_memory_usage; mtmd.h: mtmd_memory_usage; mtmd-subcontext.cpp: *::warmup
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError, RefusedError
from layerdeck.engine.messages import DryRunRequest, ProjectorReport, ProjectorRequest
from layerdeck.engine.native import ggml, parameters, structs
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.hollow import Ledger, replacing
from layerdeck.engine.native.log import ERROR, Transcript
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.plan.settings import Settings

_SUPPORTS = CFUNCTYPE(c_bool, c_void_p, c_void_p)
_UNSET = -1
_FUNCTION_NAMES = re.compile(r"^(\w+_\w+: |error: |operator ?\(\): )+")


class _Parameters(ctypes.Structure):
    """llama_cpp has it too, in a module that ignores where a bundle keeps its libraries."""

    _fields_ = (
        ("use_gpu", c_bool),
        ("device", c_void_p),
        ("print_timings", c_bool),
        ("n_threads", c_int),
        ("image_marker", c_void_p),
        ("media_marker", c_void_p),
        ("flash_attn_type", c_int),
        ("warmup", c_bool),
        ("image_min_tokens", c_int),
        ("image_max_tokens", c_int),
        ("cb_eval", c_void_p),
        ("cb_eval_user_data", c_void_p),
        ("batch_max_tokens", c_int),
        ("progress_callback", c_void_p),
        ("progress_callback_user_data", c_void_p),
    )


class _Usage(ctypes.Structure):
    """Room for any library's std::map, which is never read, and the two numbers that follow it."""

    _fields_ = (("numbers", c_int * 32),)


class _Library:
    """The functions of the libmtmd that lies beside libllama."""

    def __init__(self) -> None:
        names = ("libmtmd.so", "libmtmd.dylib", "mtmd.dll", "libmtmd.dll")
        paths = [path for name in names if (path := ggml.LIBRARY_FOLDER / name).exists()]
        if not paths:
            raise EngineError("This installation's engine was built without libmtmd.")
        library = ctypes.CDLL(str(paths[0]))
        # The function has C++ linkage. MSVC's spelling is looked up in the DLL's own exports.
        spelling = "_Z21mtmd_get_memory_usagePKc19mtmd_context_params"
        if not hasattr(library, spelling):
            exported = re.search(rb"\?mtmd_get_memory_usage@@[\w@?$]+", paths[0].read_bytes())
            if not exported:
                raise EngineError("This build of libmtmd doesn't export mtmd_get_memory_usage.")
            spelling = exported[0].decode()
        self.memory_usage = CFUNCTYPE(_Usage, c_char_p, _Parameters)((spelling, library))
        self.defaults = CFUNCTYPE(_Parameters)(("mtmd_context_params_default", library))
        self._errors: list[str] = []
        self._log = llama_cpp.llama_log_callback(self._receive)
        CFUNCTYPE(None, c_void_p, c_void_p)(("mtmd_log_set", library))(self._log, None)
        # A failure reports -1 tokens, which shows where this library's std::map ends. No map is
        # shorter than two words, and no later word of an empty one is -1.
        failure = self.memory_usage(b"", self.defaults())
        self._map_end: int = failure.numbers[:].index(_UNSET, 4)

    def _receive(self, level: int, text: bytes, _data: Any) -> None:
        if level == ERROR:
            self._errors.append(text.decode(errors="replace"))

    def measure(self, path: str, wanted: _Parameters) -> tuple[int | None, bool]:
        """Load a projector. Gives its largest image's tokens, and whether they need one batch."""
        self._errors.clear()
        usage = self.memory_usage(os.fsencode(path), wanted)
        if self._errors:  # The load itself is silenced, so only its failure is logged.
            cause = _FUNCTION_NAMES.sub("", self._errors[0].splitlines()[0])
            raise RefusedError(f"llama.cpp rejects {Path(path).name}: {cause.rstrip('.')}.")
        max_tokens, flags = usage.numbers[self._map_end : self._map_end + 2]
        return (None if max_tokens == _UNSET else max_tokens), bool(flags & 0xFF)


_library = cache(_Library)


class _LastNode:
    """The engine ends by asking its device about each node in turn, and the last is the output."""

    def __init__(self) -> None:
        self.width = self.tokens = 0

    @contextmanager
    def watching(self, address: int) -> Iterator[None]:
        device = structs.Device.from_address(address)
        answer = _SUPPORTS(device.supports_op)

        def note(asked: int, node: int) -> Any:
            self.width, self.tokens = structs.Tensor.from_address(node).ne[:2]
            return answer(asked, node)

        with replacing(device, "supports_op", _SUPPORTS(note)):
            yield


def _parameters(request: ProjectorRequest, virtual: VirtualDevice | None) -> _Parameters:
    wanted: _Parameters = _library().defaults()
    wanted.use_gpu = virtual is not None
    wanted.device = virtual.address if virtual else None
    attention = Settings(flash_attention=request.flash_attention)
    wanted.flash_attn_type = parameters.context_fields(attention)["flash_attn_type"]
    wanted.warmup = True  # A server that skips it reserves the buffer at its first image.
    wanted.image_min_tokens = request.min_tokens or _UNSET
    wanted.image_max_tokens = request.max_tokens or _UNSET
    return wanted


@lru_cache(32)
def size_projector(request: ProjectorRequest) -> ProjectorReport:
    ledger, output = Ledger(), _LastNode()
    with Transcript().listening():
        cpu = cpu_device()
        virtual = VirtualDevice(request.device, dict(request.env)) if request.device else None
        wanted = _parameters(request, virtual)
        with (
            ledger.allocating(virtual.buffer_types if virtual else ()),
            output.watching(virtual.address if virtual else cpu.address),
        ):
            max_tokens, needs_one_batch = _library().measure(request.path, wanted)
    held = ledger.held()
    if not held.weights or not held.compute:
        raise EngineError("libmtmd reserved no buffers for it.")
    return ProjectorReport(held, output.width, output.tokens, max_tokens, needs_one_batch)


@lru_cache(32)
def _input_width(standin: str) -> int:
    log = Transcript()
    wanted = llama_cpp.llama_model_default_params()
    no_devices = parameters.NativeArrays([], [])
    no_devices.fill(wanted)
    wanted.no_alloc, wanted.load_mode = True, llama_cpp.LLAMA_LOAD_MODE_NONE
    with log.listening():
        cpu_device()
        model = llama_cpp.llama_model_load_from_file(os.fsencode(standin), wanted)
        if not model:
            raise EngineError(f"llama.cpp can't load the model: {log.cause('no reason given')}.")
        width: int = llama_cpp.llama_model_n_embd_inp(model)
        llama_cpp.llama_model_free(model)
    return width


def input_width(request: DryRunRequest) -> int:
    """Of the embeddings that a model takes, which for some is a multiple of its own width."""
    return _input_width(request.path)
