"""The graphics hardware as the system lists it, before any build of llama.cpp is there to ask."""

import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from layerdeck.hardware import nvml

NVIDIA, AMD, INTEL, APPLE, QUALCOMM = "NVIDIA", "AMD", "Intel", "Apple", "Qualcomm"
_PCI_VENDORS = {"10de": NVIDIA, "1002": AMD, "8086": INTEL, "qcom": QUALCOMM}
_LINUX_CARDS = Path("/sys/class/drm")
_DEVICE_TREE = Path("/sys/firmware/devicetree/base/compatible")
_WINDOWS_CARDS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


class Adapter(NamedTuple):
    vendor: str
    description: str = ""  # Linux has no name for most cards.
    memory: int = 0  # its own; 0 where the system doesn't tell
    free: int | None = None  # of its own memory, whichever program has taken the rest


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _number(path: Path) -> int | None:
    text = _read(path)
    return int(text) if text.isdecimal() else None


def _memory_on_linux(card: Path) -> tuple[int, int | None]:
    """In all, and free. AMD's driver tells both, and Intel's only in Intel's own kernels."""
    if total := _number(card / "device/mem_info_vram_total"):
        used = _number(card / "device/mem_info_vram_used")
        return total, None if used is None else max(total - used, 0)
    return _number(card / "lmem_total_bytes") or 0, _number(card / "lmem_avail_bytes")


def _on_linux() -> list[Adapter]:
    found = []
    for card in sorted(_LINUX_CARDS.glob("card[0-9]")):
        if vendor := _PCI_VENDORS.get(_read(card / "device/vendor").removeprefix("0x")):
            name = _read(card / "device/product_name")
            found.append(Adapter(vendor, name, *_memory_on_linux(card)))
    # A Snapdragon's GPU is on no PCI bus. The board's last name is that of its chip.
    if chips := re.findall(r"qcom,(\w+)", _read(_DEVICE_TREE)):
        found.append(Adapter(QUALCOMM, f"Snapdragon {chips[-1].upper()}"))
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
    driven = [Adapter(NVIDIA, card.description, card.total, card.free) for card in nvml.cards()]
    return [*driven, *(one for one in listed if one.vendor != NVIDIA or not driven)]
