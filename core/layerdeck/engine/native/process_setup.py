"""Makes a worker process quick at dry runs. None of it changes a figure."""

import ctypes
import importlib
import platform
import sys
from functools import cache
from types import ModuleType

_PACKAGE, _UPPER_HALF = "llama_cpp", "llama_cpp.llama"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def import_bindings_alone() -> None:
    """Import llama_cpp's C bindings, but not yet its Llama class, which needs NumPy.

    NumPy loads libquadmath, whose printf extension puts all of glibc's formatting on a slow path,
    and the engine formats a name for every node of every graph.
    """
    if _PACKAGE not in sys.modules:
        sys.modules[_UPPER_HALF] = ModuleType(_UPPER_HALF)
        try:
            importlib.import_module(_PACKAGE)
        finally:
            del sys.modules[_UPPER_HALF]


def import_whole_package() -> None:
    package = importlib.import_module(_PACKAGE)
    if not hasattr(package, "Llama"):
        importlib.reload(package)


@cache
def keep_freed_memory() -> None:
    """Each dry run takes and frees the same few blocks, which glibc would map anew each time."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
