"""Asks a llama.cpp program for its version, its flags and its devices."""

import logging
import re
import subprocess
import threading
from collections.abc import Mapping

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import MIB
from layerdeck.engine.messages import FoundDevice
from layerdeck.engine.process.children import child_environment, describe_exit, no_console
from layerdeck.formats.llamacpp.ambient import without_config_files
from layerdeck.formats.llamacpp.dialect import Dialect, dialect_from_help

logger = logging.getLogger(__name__)
_WARNING_SECONDS = 10
_PATIENCE_SECONDS = 60  # A driver may take most of that to wake its cards.
_DEVICE_LINE = re.compile(r"(?m)^ +(\S+): (.*) \(([0-9]+) MiB, ([0-9]+) MiB free\)\s*$")


def _ask(program: str, flag: str, env: Mapping[str, str] | None = None) -> str:
    slow = f"{program} {flag} has given no answer for {_WARNING_SECONDS} s. Still waiting."
    warning = threading.Timer(_WARNING_SECONDS, logger.warning, ("%s", slow))
    warning.daemon = True
    warning.start()
    try:
        done = subprocess.run(
            [program, flag],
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
    text = _ask(program, "--help")
    try:
        return dialect_from_help(text, program)
    except InputError as error:
        raise InputError(f"{program} can't be used: {error}.") from None


def read_version(dialect: Dialect) -> str:
    """As the program gives it, such as '9222 (3c585b3)'; empty if it doesn't."""
    text = _ask(dialect.path, "--version") if dialect.has("--version") else ""
    found = re.search(r"(?m)^version: *(.{1,80})", text)
    return found[1].strip() if found else ""


def list_devices(dialect: Dialect, env: Mapping[str, str] | None = None) -> list[FoundDevice]:
    text = _ask(dialect.path, "--list-devices", env) if dialect.has("--list-devices") else ""
    return devices_in(text)


def devices_in(text: str) -> list[FoundDevice]:
    """Those in the output of --list-devices."""
    return [
        FoundDevice(name, description, int(free) * MIB, int(total) * MIB)
        for name, description, total, free in _DEVICE_LINE.findall(text)
    ]
