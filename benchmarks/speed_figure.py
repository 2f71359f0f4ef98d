"""What the sections of the speed benchmark take and give."""

import importlib
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from layerdeck.hardware.machine import Machine, described, parse_device

T = TypeVar("T")
GPT_OSS, QWEN, KIMI = SAMPLES = ("gpt-oss-20b", "Qwen3-235B", "Kimi-K2")


class Inputs(NamedTuple):
    programs: Path
    trained: Path
    skeletons: dict[str, Path]
    folder: Path


class Figure(NamedTuple):
    what: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool = True


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{int(seconds < 0.1)}f} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{int(size < 1e8)}f} MB"


def with_cards(count: int) -> Machine:
    """24 GiB cards, and host memory for the largest sample."""
    names = ["CPU=1024GiB", *(f"CUDA{index}=24GiB" for index in range(count))]
    return described([parse_device(name) for name in names])


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """So that no measurement inherits another's caches or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(section: str, inputs: Inputs) -> list[Figure]:
    os.environ["LAYERDECK_HOME"] = str(inputs.folder / f"home-{section}")
    return list(importlib.import_module(f"speed_{section}").figures(inputs))
