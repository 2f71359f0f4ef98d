"""The plans of tests/memory/golden.toml, whose figures come from the real programs."""

import re
import shlex
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from layerdeck.base.units import MIB
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.hardware.machine import CPU, described, parse_device
from layerdeck.model.model import Model
from layerdeck.model.samples import skeleton
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.resolve import resolve
from layerdeck.plan.spec import LoadSpec
from support.companions import ENCODERS, write_control_vector, write_lora, write_vision_projector
from support.drafts import with_next_token_block, write_dflash, write_eagle3
from support.skeletons import with_fewer_experts, write_sample

PATH = Path(__file__).parent.parent / "memory" / "golden.toml"


@dataclass(frozen=True)
class Case:
    """The file's heading says what each field means."""

    model: str
    flags: str
    cards: list[float]
    host: float = 0
    within: float = 0
    experts: int = 0
    next_token_block: bool = False
    after_a_request: bool = False
    env: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join((self.model, *self.env, self.flags, f"on {len(self.cards)}"))


def cases(program: str) -> list[Case]:
    return [Case(**table) for table in tomllib.loads(PATH.read_text("utf-8"))[program]]


def _companion(name: str, case: Case, model: Model, folder: Path, runnable: bool) -> Path:
    path, width = folder / f"{name}.gguf", model.number("embedding_length")
    if name in ENCODERS:
        return write_vision_projector(path, name, width)
    writers: dict[str, Callable[[], Path]] = {
        "lora": lambda: write_lora(path, model, "blk", rank=64),
        "small_lora": lambda: write_lora(path, model, "attn_[qv]"),
        "vector": lambda: write_control_vector(path, width, range(1, model.layer_count)),
        "dflash": lambda: write_dflash(case.model, folder, runnable),
        "eagle3": lambda: write_eagle3(case.model, folder, runnable),
    }
    return writers[name]()


def plan_of(case: Case, folder: Path, runnable: bool = False) -> Plan:
    """Write the case's files into the folder. A server needs `runnable` ones, with tokenizers."""
    sample = skeleton(case.model)
    if case.experts:
        sample = with_fewer_experts(sample, case.experts)
    if case.next_token_block:
        sample = with_next_token_block(sample)
    model = open_file(write_sample(sample, folder, runnable))
    names = re.findall(r"\{(\w+)\}", case.flags)
    files = {name: _companion(name, case, model, folder, runnable) for name in names}
    words = [word.format_map(files) for word in shlex.split(case.flags)]
    devices = ("CPU=1024G", *(f"CUDA{number}=900G" for number in range(len(case.cards))))
    spec = parse_flags(["-c", "4096", *words]).over(LoadSpec(env=pairs(case.env)))
    return resolve(spec, model, described(map(parse_device, devices)))


def companions_on_host(buffers: Iterable[Buffer]) -> float:
    """The MiB of host memory that a projector and adapters take."""
    owners = (Owner.PROJECTOR, Owner.ADAPTER)
    return (
        sum(b.weights + b.compute for b in buffers if b.device == CPU and b.owner in owners) / MIB
    )
