"""The graphics hardware as the system lists it, before any build of llama.cpp is there to ask."""

import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from layerdeck.hardware import nvml

NVIDIA, AMD, INTEL, APPLE = "NVIDIA", "AMD", "Intel", "Apple"
_PCI_VENDORS = {"10de": NVIDIA, "1002": AMD, "8086": INTEL}
_LINUX_CARDS = Path("/sys/class/drm")
_WINDOWS_CARDS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


class Adapter(NamedTuple):
    vendor: str
    description: str = ""  # Linux has no name for most cards.
    memory: int = 0  # its own; 0 where the system doesn't tell


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _on_linux() -> list[Adapter]:
    found = []
    for card in sorted(_LINUX_CARDS.glob("card[0-9]/device")):
        if vendor := _PCI_VENDORS.get(_read(card / "vendor").removeprefix("0x")):
            memory = _read(card / "mem_info_vram_total")
            size = int(memory) if memory.isdecimal() else 0
            found.append(Adapter(vendor, _read(card / "product_name"), size))
    return found


def _on_windows() -> list[Adapter]:
    found: list[Adapter] = []
    if sys.platform == "win32":
        import winreg

        for number in range(16):
            path = rf"{_WINDOWS_CARDS}\{number:04}"
            with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                count = winreg.QueryInfoKey(key)[1]
                values = dict(winreg.EnumValue(key, index)[:2] for index in range(count))
                code = str(values.get("MatchingDeviceId", "")).lower().partition("ven_")[2][:4]
                memory = values.get("HardwareInformation.qwMemorySize")
                if vendor := _PCI_VENDORS.get(code):
                    size = memory if isinstance(memory, int) else 0
                    found.append(Adapter(vendor, str(values.get("DriverDesc", "")), size))
    return found


def _on_a_mac() -> list[Adapter]:
    if platform.machine() != "arm64":
        return []
    command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
    return [Adapter(APPLE, subprocess.run(command, capture_output=True, text=True).stdout.strip())]


def adapters() -> list[Adapter]:
    """NVIDIA's driver knows its cards better than the system does, so its list comes first."""
    listed = {"win32": _on_windows, "darwin": _on_a_mac}.get(sys.platform, _on_linux)()
    driven = [Adapter(NVIDIA, card.description, card.total) for card in nvml.cards()]
    return [*driven, *(one for one in listed if one.vendor != NVIDIA or not driven)]
