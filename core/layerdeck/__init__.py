"""Place the layers of a GGUF model on CPU, GPUs and NPUs, and know every buffer beforehand.

The names exported here are the public API. They load on first use: `Llama` brings in the engine.
"""

import importlib
from typing import TYPE_CHECKING, Any

from layerdeck.base.version import VERSION

if TYPE_CHECKING:
    from layerdeck.api.llama import Llama
    from layerdeck.api.sizer import Sizer
    from layerdeck.base.errors import EngineError, InputError
    from layerdeck.library.sources import load_plan, open_model
    from layerdeck.plan.file import save_plan
    from layerdeck.plan.plan import Plan

__version__ = VERSION
__all__ = [
    "EngineError",
    "InputError",
    "Llama",
    "Plan",
    "Sizer",
    "load_plan",
    "open_model",
    "save_plan",
]

_HOMES = {
    "EngineError": "base.errors",
    "InputError": "base.errors",
    "Llama": "api.llama",
    "Plan": "plan.plan",
    "Sizer": "api.sizer",
    "load_plan": "library.sources",
    "open_model": "library.sources",
    "save_plan": "plan.file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'layerdeck' has no attribute {name!r}")
    return getattr(importlib.import_module(f"layerdeck.{_HOMES[name]}"), name)
