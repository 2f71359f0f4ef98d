"""Commands for ik_llama.cpp, a fork that gives some of llama-server's flags other meanings."""

import re
from collections.abc import Sequence

from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.ik_arguments import OP_OFFLOAD_OFF
from layerdeck.formats.llamacpp.other_programs import IK
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import about, mended
from layerdeck.formats.shells.posix import split_posix
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.formats.targets.shell import to_bash
from layerdeck.hardware.machine import CPU
from layerdeck.plan.plan import Plan

_ALL_LAYERS = 999  # what it takes where -ngl is missing or negative
_NEAREST = {"q6_0": "q8_0", "q8_KV": "q8_0", "graph": "layer", "attn": "layer"}
_COMMENTS = re.compile(r"(?:\s*#[^\n]*)*")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\\r?\n""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    script = to_bash(plan, dialect if dialect.is_ik else Dialect(is_ik=True))
    return Exported(f"# For {IK}\n{script.text}", script.losses)


def _mainline_words(words: Sequence[str], repairs: list[str]) -> list[str]:
    result: list[str] = []
    for group in flags.group_flags(tuple(words)):
        flag = flags.long_name(group[0])
        if group in (OP_OFFLOAD_OFF, ("--offload-policy", OP_OFFLOAD_OFF[1])):
            group = ("--no-op-offload",)
        elif flag in ("-no-fa", "--no-flash-attn"):
            group = ("-fa", "off")
        elif flag in ("--cache-type-k", "--cache-type-v", "--split-mode") and group[-1] in _NEAREST:
            taken = f"was read as {_NEAREST[group[-1]]}, since only {IK} has {group[-1]}."
            repairs.append(about(flag, taken))
            group = (group[0], _NEAREST[group[-1]])
        elif flag == "--n-cpu-moe":
            repairs.append(about(flag, f"takes the last layers in {IK}, but here the first."))
        result += group
    return result


def _count_the_output(found: Flags) -> None:
    """Its -ngl counts blocks, where llama.cpp's counts the output first."""
    blocks = found.placement.get("n_gpu_layers", -1)
    if blocks < 0:
        found.placement["n_gpu_layers"] = _ALL_LAYERS
    elif blocks == 0:
        if any(rule.buffer != CPU for rule in found.overrides):
            mended(found.repairs, f"Dropped the overrides, which {IK} ignores at -ngl 0.")
        found.placement.pop("overrides", None)
    else:
        found.placement["n_gpu_layers"] = blocks + 1
        first = found.overrides[0] if found.overrides else None
        if first is None or "output" not in first.pattern or first.buffer == CPU:
            mended(
                found.repairs,
                f"Read -ngl {blocks} as {blocks} blocks and the output. {IK} leaves the output "
                "on the CPU unless the number is above the model's block count.",
            )


def read(text: str) -> list[Candidate] | None:
    """Only a single plain command. Scripts and configs are left to their own readers."""
    command = _COMMENTS.sub("", text, count=1)
    comments = text.removesuffix(command)
    if "ik_llama" not in text or re.search(r"[$`;&|<>\n'\"]", _QUOTED.sub("", command).strip()):
        return None
    repairs: list[str] = []
    words = split_posix(command.strip(), repairs)
    start = next((n for n, word in enumerate(words) if not _ASSIGNMENT.match(word)), None)
    if start is None or not re.search(r"llama-(server|cli)$", words[start]):
        return None
    if "ik_llama" not in comments + words[start]:
        return None
    env = dict(word.split("=", 1) for word in words[:start])
    found = read_command(["llama-server", *_mainline_words(words[start + 1 :], repairs)], env)
    found.repairs += repairs
    _count_the_output(found)
    return [Candidate(IK, found)]
