"""Virtual Vulkan devices against a real load by a llama-server that drives two."""

import subprocess
import threading
from pathlib import Path

from common import print_row, print_table
from layerdeck.base.errors import EngineError
from layerdeck.base.units import GIB, MIB
from layerdeck.engine.process.children import child_environment, free_port
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.dialect import dialect_from_help
from layerdeck.formats.llamacpp.load_log import read_log
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.buffers import PARTS, Buffer
from layerdeck.hardware.machine import Device, described
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.spec import LoadSpec

PLACEMENTS = (
    "-dev Vulkan0 -ngl 99 -c 4096",
    "-ngl 99 -ts 2,1 -c 4096",
    "-ngl 14 -ts 1,1 -c 8192 -np 2 -fa on -ctk q8_0",
    "-ngl 99 -ts 1,1 -ncmoe 10 -c 4096 -fa off",
    "-ngl 99 -ts 1,0 -ot exps=Vulkan1 -c 2048",
)
_LOAD_SECONDS = 300


def vulkan_plan(model: Path, flags: str) -> Plan:
    machine = described(Device(name, 8 * GIB) for name in ("Vulkan0", "Vulkan1"))
    return resolve(parse_flags(flags.split()).over(LoadSpec()), open_file(model), machine)


def real_load(plan: Plan, programs: Path) -> tuple[Buffer, ...]:
    """The buffers that the server logs. Its first Vulkan device is listed twice."""
    server = str(programs / "llama-server")
    env = child_environment({"GGML_VK_VISIBLE_DEVICES": "0,0"})
    usage = subprocess.run([server, "--help"], env=env, capture_output=True, text=True).stdout
    words = server_arguments(plan, dialect_from_help(usage)).words
    command = [server, *words, "--port", str(free_port()), "--no-warmup", "-lv", "4"]
    log = ""
    with subprocess.Popen(
        command,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        watchdog = threading.Timer(_LOAD_SECONDS, process.kill)
        watchdog.start()
        try:
            for line in process.stdout or ():
                log += line
                if "graph splits" in line:  # every buffer is allocated; shaders compile next
                    return read_log(log, plan.machine)
        finally:
            watchdog.cancel()
            process.kill()
    raise EngineError(f"llama-server didn't load the model: {log[-500:]}")


def compare(plan: Plan, programs: Path, sizer: Sizer) -> dict[str, dict[str, tuple[float, float]]]:
    """Ours and the real size in MiB, for each device and part."""
    both = sizer.confirm(plan).buffers, real_load(plan, programs)

    def sizes(device: str, part: str) -> tuple[float, float]:
        ours, real = (sum(getattr(b, part) for b in side if b.device == device) for side in both)
        return ours / MIB, real / MIB

    return {device: {part: sizes(device, part) for part in PARTS} for device in plan.devices}


def report(model: Path, programs: Path) -> bool:
    print_table(("Flags", "Device", *(f"{part.title()}, ours / real" for part in PARTS)))
    passed = True
    with Sizer() as sizer:
        for flags in PLACEMENTS:
            label = f"`{flags}`"
            for device, parts in compare(vulkan_plan(model, flags), programs, sizer).items():
                print_row((label, device, *(f"{a:.2f} / {b:.2f}" for a, b in parts.values())))
                label = ""
                passed &= all(abs(a - b) <= 1 for a, b in (parts["weights"], parts["context"]))
    return passed
