"""Which of a release's archives suits a computer."""

import platform
import re
import sys
from collections.abc import Collection
from typing import NamedTuple

from layerdeck.hardware import adapters, nvml

BACKENDS = ("cuda", "vulkan", "metal", "rocm", "sycl", "cpu")
TITLES = dict(zip(BACKENDS, ("CUDA", "Vulkan", "Metal", "ROCm", "SYCL", "the CPU"), strict=True))
_OLDEST_CARD_OF_CUDA_13 = (7, 5)
_FIRST_RTX_50 = (10, 0)
_CUDA_FOR_RTX_50 = (12, 8)
_GLIBC_OF_CUDA_BUILDS = (2, 38)  # They are made on Ubuntu 24.04, and the others on 22.04.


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
    return Computer(
        {"win32": "win", "darwin": "macos"}.get(sys.platform, "ubuntu"),
        "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x64",
        tuple(adapters.adapters()),
        nvml.cuda_support(),
        _version(platform.libc_ver()[1]),
    )


def _why_not_cuda(computer: Computer, cuda: nvml.CudaSupport) -> str:
    if cuda.driver < (12,):
        return "its driver is too old for the CUDA builds"
    if computer.system == "ubuntu" and computer.glibc < _GLIBC_OF_CUDA_BUILDS:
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
    if computer.cuda is None:
        return Advice("vulkan", f"{found}. Vulkan needs nothing but its driver.")
    if obstacle := _why_not_cuda(computer, computer.cuda):
        return Advice("vulkan", f"{found}, but {obstacle}.")
    driver = ".".join(map(str, computer.cuda.driver))
    return Advice("cuda", f"{found}, with a driver for CUDA {driver}.")


def _runs(toolkit: tuple[int, ...], cuda: nvml.CudaSupport) -> bool:
    """A driver runs every toolkit of its own major version and before."""
    drops_a_card = toolkit >= (13,) and cuda.oldest_card < _OLDEST_CARD_OF_CUDA_13
    return toolkit[0] <= cuda.driver[0] and not drops_a_card


def _cuda_order(variants: list[str], cuda: nvml.CudaSupport | None) -> list[str]:
    """The oldest toolkit with code for every card is first, as it asks least of the driver."""
    variants = sorted(variants, key=_version)
    if cuda is None:
        return variants
    least = _CUDA_FOR_RTX_50 if cuda.newest_card >= _FIRST_RTX_50 else ()
    runnable = [variant for variant in variants if _runs(_version(variant), cuda)]
    return sorted(runnable, key=lambda variant: _version(variant) < least)


def _variant_pattern(backend: str, computer: Computer) -> str | None:
    """Toolkits' versions change often, so names are matched and never listed."""
    if computer.system == "macos":
        return "" if backend == advise(computer).backend else None
    if backend == "cpu":
        return "cpu-" if computer.system == "win" else ""
    if backend == "cuda":
        return r"cuda-[0-9][0-9.]*-"
    return rf"{backend}-(?:[0-9][0-9.]*-|fp16-)?"


def choose_archives(
    tag: str, names: Collection[str], backend: str, computer: Computer
) -> Archives | None:
    """None if the release lacks a file that is needed; the newest may still be uploading."""
    if (variant := _variant_pattern(backend, computer)) is None:
        return None
    tail = rf"-bin-{computer.system}-({variant}){computer.processor}\.(?:zip|tar\.gz)"

    def by_variant(head: str) -> dict[str, str]:
        matches = (re.fullmatch(head + tail, name) for name in names)
        return {match[1].rstrip("-") or backend: match[0] for match in matches if match}

    programs = by_variant(f"llama-{tag}")
    if backend != "cuda":
        newest = max(programs, key=_version, default=None)
        return Archives(newest, (programs[newest],)) if newest else None
    runtimes = by_variant(f"cudart-llama(?:-{tag})?")
    best = next(iter(_cuda_order(list(programs), computer.cuda)), None)
    return Archives(best, (programs[best], runtimes[best])) if best in runtimes else None
