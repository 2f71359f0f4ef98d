"""Virtual devices against load logs that people posted from real hardware."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from common import print_row, print_table
from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import GIB, MIB
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.buffers import device_of
from layerdeck.hardware.machine import Device, described
from layerdeck.memory.confirmed import estimate_from
from layerdeck.memory.sizer import Sizer
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.samples import skeleton
from layerdeck.model.shards import open_file
from layerdeck.model.writer import encode_value, write_sparse
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.spec import LoadSpec

TOLERANCES = {"weights": 0.001, "context": 0.01, "recurrent": 0.01, "compute": 0.1}
_RECURRENT_STATE = re.compile(r"cache_[rs]_l[0-9]+")


@dataclass(frozen=True)
class PostedLog:
    name: str
    source: str
    build: str
    skeleton: str
    devices: list[str]
    flags: str
    figures: dict[str, dict[str, float]]
    retype: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    devices: str
    part: str
    ours: float  # MiB
    posted: float

    @property
    def error(self) -> float:
        return self.ours / self.posted - 1

    @property
    def within(self) -> bool:
        return abs(self.error) <= TOLERANCES[self.part]


def posted_logs() -> list[PostedLog]:
    text = Path(__file__).with_name("posted_logs.toml").read_text(encoding="utf-8")
    return [PostedLog(**entry) for entry in tomllib.loads(text)["log"]]


def _retyped(tensor: TensorInfo, rules: Mapping[str, str]) -> TensorInfo:
    for pattern, type_name in rules.items():
        if tensor.type.quantized and re.search(pattern, tensor.name):
            kind = BY_NAME[type_name]
            return tensor._replace(type=kind, nbytes=kind.size(tensor.shape))
    return tensor


def posted_plan(log: PostedLog, folder: Path) -> Plan:
    """The run's plan, on a sparse file with the posted model's tensors and no tokenizer."""
    sample, path = skeleton(log.skeleton), folder / f"{log.name}.gguf"
    model = sample.model()
    encoded = {k: v for k, v in sample.encoded().items() if not k.startswith("tokenizer.")}
    encoded["tokenizer.ggml.model"] = encode_value("str", "none")
    encoded[f"{model.architecture}.vocab_size"] = encode_value("u32", sample.spec["vocab"]["size"])
    write_sparse(path, encoded, [_retyped(tensor, log.retype) for tensor in sample.tensors()])
    machine = described(Device(name, 1024 * GIB) for name in ("CPU", *log.devices))
    return resolve(parse_flags(log.flags.split()).over(LoadSpec()), open_file(path), machine)


def compare(
    log: PostedLog, plan: Plan, sizer: Sizer, as_fitter: bool = False
) -> Iterator[Comparison]:
    dry_run = sizer.dry_runner.run(plan, as_fitter)
    sizes = [
        (buffer.device, part, getattr(buffer, part))
        for buffer in estimate_from(plan, dry_run).buffers
        for part in ("weights", "context", "compute")
    ]
    sizes += [
        (device_of(buffer, plan.machine), "recurrent", size)
        for buffer, tensors in dry_run.allocations
        for name, size in tensors
        if _RECURRENT_STATE.fullmatch(name)
    ]
    for devices, parts in log.figures.items():
        for part, posted in parts.items():
            ours = sum(n for device, p, n in sizes if p == part and fnmatchcase(device, devices))
            yield Comparison(devices, part, ours / MIB, posted)


def report(folder: Path) -> bool:
    """Whether weights and caches agree. Compute is shown, but older builds had other graphs."""
    print_table(("Log", "Build", "Device", "Part", "Ours", "Log", "Difference", "All logits"))
    passed = True
    with Sizer() as sizer:
        for log in posted_logs():
            plan = posted_plan(log, folder)
            lead = (f"[{log.name}]({log.source})", log.build)
            both = compare(log, plan, sizer), compare(log, plan, sizer, as_fitter=True)
            for row, all_logits in zip(*both, strict=True):
                error = f"{row.error:+.2%}" if row.within else f"**{row.error:+.2%}**"
                other = f"{all_logits.ours:.2f}" if row.part == "compute" else ""
                figures = (f"{row.ours:.2f}", f"{row.posted:.2f}", error, other)
                print_row((*lead, row.devices.replace("*", " all").strip(), row.part, *figures))
                lead = ("", "")
                passed &= row.within or row.part == "compute"
    return passed
