"""ggml's C functions, from the copy of the library that libllama itself uses."""

import ctypes
import os
import re
import sys
from contextlib import suppress
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError
from layerdeck.base.version import PINNED_VERSION

BACKEND_API_VERSION = 3
CPU_DEVICE, GPU_DEVICE, INTEGRATED_DEVICE, META_DEVICE = 0, 1, 2, 4
BUFFER_USAGE_COMPUTE = 2
STATUS_ABORTED = 1
LIBLLAMA = llama_cpp.llama_cpp._lib
LIBRARY_FOLDER = Path(os.environ.get("LLAMA_CPP_LIB_PATH", Path(llama_cpp.__file__).parent / "lib"))


@cache
def _libraries() -> list[ctypes.CDLL]:
    # The wheel's other copies of ggml have their own device registry, so on Linux and macOS
    # symbols are found through libllama. Windows doesn't look into a DLL's dependencies.
    handles = [LIBLLAMA]
    if sys.platform == "win32":
        paths = (*LIBRARY_FOLDER.glob("*ggml.dll"), *LIBRARY_FOLDER.glob("*ggml-base.dll"))
        handles += [ctypes.CDLL(str(path)) for path in paths]
    return handles


def function(name: str, result: Any, *arguments: Any) -> Any:
    """Look a C function up, as a pointer of our own, so that llama_cpp's stay as they are."""
    for library in _libraries():
        with suppress(AttributeError):
            return ctypes.CFUNCTYPE(result, *arguments)((name, library))
    raise EngineError(f"The engine has no {name}; Layerdeck needs version {PINNED_VERSION}.")


@cache
def cpp_function(library: ctypes.CDLL, name: str, mangled: str, *signature: Any) -> Any:
    """Look up a function with C++ linkage. `mangled` spells its arguments as GCC and Clang do."""
    spelling = f"_Z{len(name)}{name}{mangled}"
    if not hasattr(library, spelling):
        # MSVC spells it otherwise, and the DLL's own exports say how.
        exported = re.search(rb"\?%b@[\w@?$]+" % name.encode(), Path(library._name).read_bytes())
        if not exported:
            raise EngineError(f"This build of the engine doesn't export {name}.")
        spelling = exported[0].decode()
    return ctypes.CFUNCTYPE(*signature)((spelling, library))


device_count = function("ggml_backend_dev_count", c_size_t)
device_at = function("ggml_backend_dev_get", c_void_p, c_size_t)
device_by_type = function("ggml_backend_dev_by_type", c_void_p, c_int)
device_name = function("ggml_backend_dev_name", c_char_p, c_void_p)
device_description = function("ggml_backend_dev_description", c_char_p, c_void_p)
device_type = function("ggml_backend_dev_type", c_int, c_void_p)
device_buffer_type = function("ggml_backend_dev_buffer_type", c_void_p, c_void_p)
device_registry = function("ggml_backend_dev_backend_reg", c_void_p, c_void_p)
registry_count = function("ggml_backend_reg_count", c_size_t)
registry_at = function("ggml_backend_reg_get", c_void_p, c_size_t)
registry_name = function("ggml_backend_reg_name", c_char_p, c_void_p)
registry_by_name = function("ggml_backend_reg_by_name", c_void_p, c_char_p)
registry_device_count = function("ggml_backend_reg_dev_count", c_size_t, c_void_p)
registry_device_at = function("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)
registry_function = function("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
free_buffer = function("ggml_backend_buffer_free", None, c_void_p)
buffer_type_name = function("ggml_backend_buft_name", c_char_p, c_void_p)
buffer_type_of = function("ggml_backend_buffer_get_type", c_void_p, c_void_p)
buffer_type_alignment = function("ggml_backend_buft_get_alignment", c_size_t, c_void_p)
allocation_size = function("ggml_backend_buft_get_alloc_size", c_size_t, c_void_p, c_void_p)
allocate_buffer = function("ggml_backend_buft_alloc_buffer", c_void_p, c_void_p, c_size_t)
tensor_bytes = function("ggml_nbytes", c_size_t, c_void_p)
operation_name = function("ggml_op_name", c_char_p, c_int)
_device_memory = function(
    "ggml_backend_dev_memory", None, c_void_p, POINTER(c_size_t), POINTER(c_size_t)
)
# Serves as a native callback that ignores its arguments and says yes.
returns_true = function("llama_supports_mmap", c_bool)


def device_memory(device: int) -> tuple[int, int]:
    """Free and total bytes."""
    free, total = c_size_t(), c_size_t()
    _device_memory(device, free, total)
    return free.value, total.value


def _load_plug_ins() -> None:
    """Load the back ends, which a bundle has beside libllama, and pip in a `bin` of its own."""
    for folder in (LIBRARY_FOLDER, LIBRARY_FOLDER.parent.parent / "bin"):
        if any(folder.glob("*ggml-cpu*")):
            function("ggml_backend_load_all_from_path", None, c_char_p)(os.fsencode(folder))
            break
    if not device_by_type(CPU_DEVICE):  # llama.cpp would go on to try the current folder
        raise EngineError("The engine has no back end that runs on this CPU.")


@cache
def start() -> None:
    """Start the engine, once it is known to have the internal layouts that we rely on."""
    if llama_cpp.__version__ != PINNED_VERSION:
        raise EngineError(
            f"llama-cpp-python {llama_cpp.__version__} is installed, and Layerdeck needs exactly "
            f"{PINNED_VERSION}."
        )
    if not device_by_type(CPU_DEVICE):  # a build whose back ends are plug-ins
        _load_plug_ins()
    llama_cpp.llama_backend_init()
    version = c_int.from_address(device_registry(device_by_type(CPU_DEVICE))).value
    if version != BACKEND_API_VERSION:
        raise EngineError(
            f"The engine's back-end interface is version {version}, and Layerdeck needs "
            f"{BACKEND_API_VERSION}."
        )
