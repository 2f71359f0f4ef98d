"""Every format that a plan can be written in, and saving one without losing what was there."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.files import read_bytes, read_text, write_atomically
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.targets import (
    compose,
    ik,
    koboldcpp,
    llama_bench,
    llama_swap,
    llamasharp,
    preset,
    python_script,
    shell,
)
from layerdeck.formats.targets.results import Exported
from layerdeck.plan.plan import Plan


class Format(NamedTuple):
    title: str
    file_name: str
    write: Callable[[Plan, Dialect], Exported]
    merge: Callable[[str, Plan, Dialect], Exported] | None = None  # into a file of many models
    reserves_all_logits: bool = False  # for a whole micro-batch, which llama-server doesn't


FORMATS = {
    "bash": Format("llama-server, bash", "run.sh", shell.to_bash),
    "powershell": Format("llama-server, PowerShell", "run.ps1", shell.to_powershell),
    "cmd": Format("llama-server, Windows .bat", "run.bat", shell.to_cmd),
    "llama-swap": Format("llama-swap", "config.yaml", llama_swap.write, llama_swap.merge),
    "preset": Format("Router preset", "presets.ini", preset.write, preset.merge),
    "compose": Format("Docker Compose", "compose.yaml", compose.write),
    "llama-bench": Format("llama-bench", "bench.sh", llama_bench.write, reserves_all_logits=True),
    "koboldcpp": Format("KoboldCpp", "model.kcpps", koboldcpp.write, reserves_all_logits=True),
    "ik": Format("ik_llama.cpp", "run-ik.sh", ik.write, reserves_all_logits=True),
    "llamasharp": Format(
        "LLamaSharp", "model-params.json", llamasharp.write, reserves_all_logits=True
    ),
    "python": Format("Python script", "run_model.py", python_script.write),
    "args": Format("Arguments as JSON", "arguments.json", shell.to_args),
}


def _adds_to(target: str, path: Path) -> bool:
    return FORMATS[target].merge is not None and path.is_file() and path.stat().st_size > 0


def export_for_file(plan: Plan, target: str, dialect: Dialect, path: Path) -> Exported:
    """What the file will hold: an existing llama-swap or preset file keeps its other entries."""
    merge = FORMATS[target].merge
    if merge and _adds_to(target, path):
        return merge(read_text(path), plan, dialect)
    return FORMATS[target].write(plan, dialect)


def save_export(exported: Exported, target: str, path: Path) -> Path | None:
    """Write the file. Returns the backup, if it added to an existing one."""
    backup = None
    if _adds_to(target, path):
        names = (f"{path.name}.bak{n or ''}" for n in itertools.count())
        backup = next(path.with_name(name) for name in names if not path.with_name(name).exists())
        write_atomically(backup, read_bytes(path))
        with suppress(OSError):
            backup.chmod(path.stat().st_mode)  # it may hold keys
    # Windows PowerShell reads a file without a byte-order mark in the local code page.
    text = exported.text
    if target == "powershell" and not text.isascii() and not text.startswith("\ufeff"):
        text = f"\ufeff{text}"
    write_atomically(path, text)
    if FORMATS[target].file_name.endswith(".sh") and path.is_file():
        with suppress(OSError):
            path.chmod(path.stat().st_mode | 0o100)
    return backup
