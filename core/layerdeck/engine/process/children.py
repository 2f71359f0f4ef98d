"""Starting child processes the same way everywhere, and describing how they ended."""

import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from layerdeck.formats.llamacpp.ambient import stands_for_a_flag
from layerdeck.plan.settings import LOOPBACK

HELPER_SWITCH = "--layerdeck-helper"
# A plan may come from a stranger, so only variables that tune the engine reach a process.
_TUNING_VARIABLE = re.compile(
    r"(?!.*(PATH|DIR|FILE|DUMP|LOG))(GGML_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
    r"|HSA_OVERRIDE_GFX_VERSION|ONEAPI_DEVICE_SELECTOR|OMP_NUM_THREADS|OMP_WAIT_POLICY)"
)
# A cause is often marked by its log level alone or, in older builds, by the function that refuses.
_ERROR_LEVEL = r"^(?:[0-9.]+ )?E |^llama_init_from_model: "
_FATAL = re.compile(
    rf"(?i){_ERROR_LEVEL}|GGML_ASSERT|\.(?:cpp|cu|c|h):[0-9]+: |what\(\)|out of memory|error"
)
# Beside its own errors, psutil lets through those of a system that lacks or hides a counter.
PSUTIL_FAULTS = (psutil.Error, OSError, ValueError, RuntimeError)
# On Windows the engine fails to import if one of these names a toolkit that has been removed.
_TOOLKIT_FOLDERS = {"CUDA_PATH", "HIP_PATH"}
_NO_RPC_SERVER = re.compile(r"Failed to connect to ([\w.-]+:[0-9]+)")
# Which of these the engine logs first is a matter of timing.
_LOST_RPC_SERVER = re.compile(r"ggml-rpc|(?:send|recv) failed \(bytes_")
_OLD_SYSTEM = re.compile(r"version .((?:GLIBC|GLIBCXX|CXXABI)_[0-9.]{1,12}). not found")
WRONG_CPU = "it was built for CPU features that this computer lacks"
_KNOWN_ENDS = {  # a signal, then Windows's status codes
    -4: WRONG_CPU,
    0xC000001D: WRONG_CPU,
    0xC0000135: "a DLL that it needs was not found; install the latest Visual C++ Redistributable",
}


def child_environment(plan_env: Mapping[str, str] | None = None) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not stands_for_a_flag(name)}
    env["GGML_NO_BACKTRACE"] = "1"  # an abort would otherwise start a debugger
    for name in _TOOLKIT_FOLDERS & env.keys():
        if sys.platform == "win32" and not all(Path(env[name], d).is_dir() for d in ("bin", "lib")):
            del env[name]
    return env | {n: v for n, v in (plan_env or {}).items() if _TUNING_VARIABLE.fullmatch(n)}


def helper_command(module: str, *arguments: str) -> list[str]:
    """Run one of our modules in a new process, in a bundle too."""
    program = Path(sys.executable)
    if getattr(sys, "frozen", False):
        # The windowed program has no standard streams on Windows, so helpers use its sibling.
        return [
            str(program.with_name(f"layerdeck{program.suffix}")),
            HELPER_SWITCH,
            module,
            *arguments,
        ]
    return [str(program), "-P", "-m", module, *arguments]


def no_console() -> dict[str, Any]:
    """Popen options that keep Windows from opening a console window."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NO_WINDOW}
    return {}


def descendants(pid: int) -> list[psutil.Process]:
    """Empty where the system won't tell."""
    with suppress(*PSUTIL_FAULTS):
        return psutil.Process(pid).children(recursive=True)
    return []


def free_port(wanted: int = 0) -> int:
    """The wanted port if nothing listens there, and else any that is free."""
    with suppress(OSError), socket.create_server((LOOPBACK, wanted)) as probe:
        return int(probe.getsockname()[1])
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def describe_exit(who: str, code: int, last_lines: Iterable[str]) -> str:
    """One sentence on why a process died, from its exit status and last words."""
    if code == -9:
        return f"{who} was killed, most likely because the system ran out of memory."
    last_lines = list(last_lines)
    if silent := _NO_RPC_SERVER.search("\n".join(last_lines)):
        return f"No llama.cpp RPC server of this version answers at {silent[1]}."
    if library := _OLD_SYSTEM.search("\n".join(last_lines)):
        return f"{who} needs a newer Linux than this one, which lacks {library[1]}."
    reason = next((line for line in last_lines if _FATAL.search(line)), "")
    reason = re.sub(_ERROR_LEVEL, "", reason)
    reason = re.sub(r"^\S*[/\\](?=[\w.-]+:[0-9]+: )", "", reason.strip())[:300].rstrip(".")
    reason = _KNOWN_ENDS.get(code, reason)
    names = {-member.value: member.name for member in signal.Signals}
    how = f"crashed ({names[code]})" if code in names else f"stopped (exit status {code})"
    if _LOST_RPC_SERVER.search(reason):
        who = f"An RPC server went away or failed, so {who[0].lower()}{who[1:]}"
    return f"{who} {how}: {reason}." if reason else f"{who} {how}."
