"""Has the built-in engine generate a token, and says what to do if it can't.

The launcher runs this module once for a ready-made engine.
"""

import sys

from layerdeck.base.errors import LayerdeckError
from layerdeck.base.version import PINNED_VERSION
from layerdeck.engine.process.children import WRONG_CPU
from layerdeck.engine.runners.embedded import EmbeddedRunner
from layerdeck.hardware.machine import Machine, host
from layerdeck.model.samples import TINY, open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings

_LACKS_A_DLL = ("DLL", "Could not find module")


def engine_fault() -> str:
    """Empty if it works."""
    try:
        plan = new_plan(open_sample(TINY), Machine(host()), Settings(context=256))
        with EmbeddedRunner(plan) as runner:
            runner.load()
            runner.time(8, 2)
    except LayerdeckError as error:
        return str(error)
    return ""


def remedy_for(fault: str) -> str:
    is_windows = sys.platform == "win32"
    launcher = "py packaging\\launch.py" if is_windows else "python3 packaging/launch.py"
    compiler = "Visual Studio's C++ tools" if is_windows else "a C++ compiler"
    if is_windows and any(words in fault for words in _LACKS_A_DLL):
        return "Install Microsoft's latest Visual C++ Redistributable for x64, and start again."
    if getattr(sys, "frozen", False):  # a bundle has no pip
        return "Unpack the bundle's archive again, into an empty folder."
    if WRONG_CPU in fault or "0xc000001d" in fault.lower():
        return f"Compile one for this CPU: install {compiler}, and run {launcher} --backend cpu"
    return (
        f"Install {compiler}, and run {launcher} --backend cpu. With pip, reinstall "
        f"llama-cpp-python=={PINNED_VERSION} with CMAKE_ARGS set to -DGGML_RPC=ON."
    )


if __name__ == "__main__":
    if found := engine_fault():
        print(found, remedy_for(found))
    sys.exit(bool(found))
