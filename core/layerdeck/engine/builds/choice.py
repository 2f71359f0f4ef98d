"""Which of a release's archives suit a computer."""

import platform
import re
import sys
from collections.abc import Collection
from typing import NamedTuple

from layerdeck.hardware import adapters, nvml

TITLES = {
    "cuda": "CUDA",
    "vulkan": "Vulkan",
    "metal": "Metal",
    "rocm": "ROCm",
    "sycl": "SYCL",
    "snapdragon": "a Snapdragon's NPU",
    "opencl": "a Snapdragon's GPU",
    "cpu": "the CPU",
}
BACKENDS = tuple(TITLES)
_OLDEST_CARD_OF_CUDA_13 = (7, 5)
_FIRST_RTX_50 = (10, 0)
_CUDA_FOR_RTX_50 = (12, 8)
# The cards that get machine code, each with the first toolkit that has it. All others get PTX.
_MACHINE_CODE: dict[tuple[int, ...], tuple[int, ...]] = {
    (8, 6): (11, 1),
    (8, 9): (11, 8),
    (12, 0): (12, 8),
    (10, 3): (12, 9),
    (12, 1): (12, 9),
}
_FIRST_COMPRESSED_TOOLKIT, _DRIVER_FOR_COMPRESSION = (12, 8), (12, 4)
_GLIBC_OF_UBUNTU_24 = (2, 38)


class Computer(NamedTuple):
    system: str  # win, ubuntu or macos, as the archives' names have it
    processor: str  # x64 or arm64
    graphics: tuple[adapters.Adapter, ...] = ()
    cuda: nvml.CudaSupport | None = None
    glibc: tuple[int, ...] = ()


class Advice(NamedTuple):
    backend: str
    reason: str


class Archives(NamedTuple):
    variant: str  # such as cuda-12.4
    names: tuple[str, ...]  # the programs, and after them any runtime that they need


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text)))


def this_computer() -> Computer:
    graphics = tuple(adapters.adapters())
    # A Python for x64 that Windows emulates on a Snapdragon takes the CPU for an x64 one.
    is_snapdragon = any(adapter.vendor == adapters.QUALCOMM for adapter in graphics)
    return Computer(
        {"win32": "win", "darwin": "macos"}.get(sys.platform, "ubuntu"),
        "arm64" if is_snapdragon or platform.machine().lower() in ("arm64", "aarch64") else "x64",
        graphics,
        nvml.cuda_support(),
        _version(platform.libc_ver()[1]),
    )


def is_system_too_old(backend: str, computer: Computer) -> bool:
    """Most archives for Linux are made on Ubuntu 24.04, and only a few on 22.04."""
    is_made_on_22 = backend in ("cpu", "vulkan") and computer.processor == "x64"
    is_old = () < computer.glibc < _GLIBC_OF_UBUNTU_24
    return computer.system == "ubuntu" and is_old and not is_made_on_22 and backend != "snapdragon"


def _why_not_cuda(computer: Computer, cuda: nvml.CudaSupport) -> str:
    if cuda.driver < (12,):
        return "its driver is too old for the CUDA builds"
    if is_system_too_old("cuda", computer):
        return "the CUDA builds need a Linux as new as Ubuntu 24.04"
    return ""


def advise(computer: Computer) -> Advice:
    if computer.system == "macos":
        if computer.processor == "arm64":
            return Advice("metal", "This Mac has Apple silicon.")
        return Advice("cpu", "The builds for Intel Macs have no Metal.")
    if not computer.graphics:
        return Advice("cpu", "No GPU was found.")
    first = computer.graphics[0]
    found = f"Found {first.description or f'a GPU by {first.vendor}'}"
    if first.vendor == adapters.QUALCOMM and computer.system == "win":
        return Advice("opencl", f"{found}. On Windows its NPU needs a build that you sign.")
    if first.vendor == adapters.QUALCOMM:
        return Advice("snapdragon", f"{found}.")
    if computer.cuda is None:
        return Advice("vulkan", f"{found}. Vulkan needs nothing but its driver.")
    if obstacle := _why_not_cuda(computer, computer.cuda):
        return Advice("vulkan", f"{found}, but {obstacle}.")
    driver = ".".join(map(str, computer.cuda.driver))
    return Advice("cuda", f"{found}, with a driver for CUDA {driver}.")


def _runs(toolkit: tuple[int, ...], cuda: nvml.CudaSupport) -> bool:
    """A driver that is older than the toolkit runs only its machine code, and not its PTX."""
    if toolkit >= (13,) and min(cuda.cards) < _OLDEST_CARD_OF_CUDA_13:
        return False
    if cuda.driver >= toolkit[:2]:
        return True
    if toolkit >= _FIRST_COMPRESSED_TOOLKIT and cuda.driver < _DRIVER_FOR_COMPRESSION:
        return False
    has_machine_code = all(_MACHINE_CODE.get(card, (99,)) <= toolkit for card in cuda.cards)
    return toolkit[0] == cuda.driver[0] and has_machine_code


def _cuda_order(variants: list[str], cuda: nvml.CudaSupport | None) -> list[str]:
    """The oldest toolkit with code for every card is first, as it asks least of the driver."""
    variants = sorted(variants, key=_version)
    if cuda is None:
        return variants
    least = _CUDA_FOR_RTX_50 if max(cuda.cards) >= _FIRST_RTX_50 else ()
    runnable = [variant for variant in variants if _runs(_version(variant), cuda)]
    return sorted(runnable, key=lambda variant: _version(variant) < least)


def _variant_pattern(backend: str, computer: Computer) -> str | None:
    """Toolkits' versions change often, so names are matched and never listed."""
    if computer.system == "macos":
        return "" if backend == advise(computer).backend else None
    if backend == "cpu":
        return "cpu-" if computer.system == "win" else ""
    if backend == "opencl":
        return "opencl-adreno-"
    if backend == "cuda":
        return r"cuda-[0-9][0-9.]*-"
    return rf"{backend}-(?:[0-9][0-9.]*-|fp16-)?"


def choose_archives(
    tag: str, names: Collection[str], kind: str, computer: Computer
) -> list[Archives]:
    """The best first. `kind` is a back end, or one variant of it such as cuda-12.4.

    An archive that lacks its runtime is left out; the newest release may still be uploading.
    """
    backend = kind.partition("-")[0]
    if (variant := _variant_pattern(backend, computer)) is None:
        return []
    tail = rf"-bin-{computer.system}-({variant}){computer.processor}\.(?:zip|tar\.gz)"
    if backend == "snapdragon" and computer.system == "ubuntu":
        tail = rf"-bin-linux-{computer.processor}-(snapdragon)\.tar\.gz"

    def by_variant(head: str) -> dict[str, str]:
        matches = (re.fullmatch(head + tail, name) for name in names)
        return {match[1].rstrip("-") or backend: match[0] for match in matches if match}

    programs = {v: name for v, name in by_variant(f"llama-{tag}").items() if kind in (backend, v)}
    if backend != "cuda":
        return [Archives(v, (programs[v],)) for v in sorted(programs, key=_version, reverse=True)]
    runtimes = by_variant(f"cudart-llama(?:-{tag})?")
    order = _cuda_order(list(programs), computer.cuda) if kind == backend else programs
    return [Archives(v, (programs[v], runtimes[v])) for v in order if v in runtimes]
