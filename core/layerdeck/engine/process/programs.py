"""Asks a llama.cpp program for its version, its flags and its devices."""

import logging
import re
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import MIB
from layerdeck.engine.messages import FoundDevice
from layerdeck.engine.process.children import child_environment, describe_exit, no_console
from layerdeck.formats.llamacpp.ambient import without_config_files
from layerdeck.formats.llamacpp.dialect import Dialect, dialect_from_help
from layerdeck.hardware import backends, catalogue, nvml

logger = logging.getLogger(__name__)
_WARNING_SECONDS = 10
_PATIENCE_SECONDS = 60  # A driver may take most of that to wake its cards.
_DEVICE_LINE = re.compile(r"(?m)^ +(\S+): (.*) \(([0-9]+) MiB, ([0-9]+) MiB free\)\s*$")
# What back ends log of their devices as they start.
_VULKAN_DEVICE = re.compile(r"ggml_vulkan: ([0-9]{1,2}) = .*\| uma: ([01])")
_ROCM_DEVICE = re.compile(r"Device ([0-9]{1,2}): [^\n]*?, (gfx[0-9a-f]{3,4})")
_AMD_APU = re.compile(r"gfx(90[29c]|103[3567]|1103|115.)")
_HEXAGON_VERSION = re.compile(r"Hexagon Arch version (v[0-9]{2,3})")


def _ask(dialect: Dialect, *words: str, env: Mapping[str, str] | None = None) -> str:
    program, flag = dialect.path, words[-1]
    slow = f"{program} {flag} has given no answer for {_WARNING_SECONDS} s. Still waiting."
    warning = threading.Timer(_WARNING_SECONDS, logger.warning, ("%s", slow))
    warning.daemon = True
    warning.start()
    try:
        done = subprocess.run(
            [*dialect.command(), *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=without_config_files(child_environment(env)),
            timeout=_PATIENCE_SECONDS,
            **no_console(),
        )
    except OSError as error:
        raise InputError(f"Can't run {program}: {os_reason(error)}.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{program} {flag} gave no answer in {_PATIENCE_SECONDS} s.") from None
    finally:
        warning.cancel()
    text = bytes(done.stdout).decode(errors="replace")
    if done.returncode and "usage" not in text:
        raise InputError(describe_exit(f"{program} {flag}", done.returncode, text.splitlines()))
    return text


def read_dialect(program: str) -> Dialect:
    is_unified = Path(program).stem.lower() == "llama"
    text = _ask(Dialect(path=program, is_unified=is_unified), "--help")
    try:
        dialect = dialect_from_help(text, program)
    except InputError as error:
        raise InputError(f"{program} can't be used: {error}.") from None
    libraries = Path(program).parent.parent / "lib"
    has_npu = sys.platform == "linux" and any(libraries.glob("libggml-htp-*.so"))
    return replace(dialect, is_unified=is_unified, npu_folder=str(libraries) if has_npu else "")


def read_version(dialect: Dialect) -> str:
    """As the program gives it, such as '9222 (3c585b3)'; empty if it doesn't."""
    text = _ask(dialect, "--version") if dialect.has("--version") else ""
    found = re.search(r"(?m)^version: *(.{1,80})", text)
    return found[1].strip() if found else ""


def list_devices(dialect: Dialect, env: Mapping[str, str] | None = None) -> list[FoundDevice]:
    if dialect.is_ik:  # It lists nothing, but has -ngl only if it was built for a GPU.
        return nvidia_devices() if dialect.has("-ngl") else []
    if not dialect.has("--list-devices"):
        return []
    verbose = ["--verbose"] if dialect.has("--verbose") else []
    return devices_in(_ask(dialect, *verbose, "--list-devices", env=env))


def nvidia_devices() -> list[FoundDevice]:
    """NVML's free memory is from before a CUDA context exists, so one is taken off."""
    context = backends.CUDA.overhead
    return [
        FoundDevice(
            f"CUDA{index}",
            card.description,
            max(card.free - context, 0),
            card.total,
            catalogue.is_integrated(card.description),
        )
        for index, card in enumerate(nvml.cards())
    ]


def devices_in(text: str) -> list[FoundDevice]:
    """Those in the output of --list-devices."""
    integrated = {f"Vulkan{number}": uma == "1" for number, uma in _VULKAN_DEVICE.findall(text)}
    for number, architecture in _ROCM_DEVICE.findall(text):
        integrated[f"ROCm{number}"] = bool(_AMD_APU.fullmatch(architecture))
    version = _HEXAGON_VERSION.search(text)
    return [
        FoundDevice(
            name,
            f"{description} ({version[1]})" if version and name.startswith("HTP") else description,
            int(free) * MIB,
            int(total) * MIB,
            integrated.get(name, catalogue.is_integrated(description)),
        )
        for name, description, total, free in _DEVICE_LINE.findall(text)
    ]
