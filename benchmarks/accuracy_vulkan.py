"""Figures against a real load by a llama-server that drives two Vulkan devices.

That server is the chosen build, so it sizes each plan. The virtual devices' compute stands beside.
"""

import subprocess
import threading
from pathlib import Path

from common import print_row, print_table
from layerdeck.base.errors import EngineError
from layerdeck.base.units import GIB, MIB
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.process.children import child_environment, free_port
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.dialect import dialect_from_help
from layerdeck.formats.llamacpp.load_log import LoadLog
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
    spec = parse_flags(flags.split()).over(LoadSpec(env=(("GGML_VK_VISIBLE_DEVICES", "0,0"),)))
    return resolve(spec, open_file(model), machine)


def real_load(plan: Plan, programs: Path) -> tuple[Buffer, ...]:
    """The buffers that the server logs. Its first Vulkan device is listed twice."""
    server = str(programs / "llama-server")
    env = child_environment({"GGML_VK_VISIBLE_DEVICES": "0,0"})
    usage = subprocess.run([server, "--help"], env=env, capture_output=True, text=True).stdout
    words = server_arguments(plan, dialect_from_help(usage)).words
    command = [server, *words, "--port", str(free_port()), "--no-warmup", "-lv", "4"]
    log, sizes = "", LoadLog()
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
                sizes.feed(line)
                if "graph splits" in line:  # every buffer is allocated; shaders compile next
                    return sizes.buffers(plan.machine)
        finally:
            watchdog.cancel()
            process.kill()
    raise EngineError(f"llama-server didn't load the model: {log[-500:]}")


def compare(plan: Plan, programs: Path, sizer: Sizer) -> dict[str, dict[str, tuple[float, float]]]:
    """Ours and the real size in MiB, for each device and part."""
    both = sizer.size(plan).buffers, real_load(plan, programs)

    def sizes(device: str, part: str) -> tuple[float, float]:
        ours, real = (sum(getattr(b, part) for b in side if b.device == device) for side in both)
        return ours / MIB, real / MIB

    return {device: {part: sizes(device, part) for part in PARTS} for device in plan.devices}


def report(model: Path, programs: Path) -> bool:
    parts = (f"{part.title()}, ours / real" for part in PARTS)
    print_table(("Flags", "Device", *parts, "Compute on virtual devices"))
    passed = True
    with Sizer(build=open_build(programs)) as sizer:
        for flags in PLACEMENTS:
            label, plan = f"`{flags}`", vulkan_plan(model, flags)
            for device, sizes in compare(plan, programs, sizer).items():
                virtual = sizer.dry_run(plan).usage[device].compute / MIB
                pairs = (f"{ours:.2f} / {real:.2f}" for ours, real in sizes.values())
                print_row((label, device, *pairs, f"{virtual:.2f}"))
                label = ""
                passed &= all(abs(ours - real) <= 1 for ours, real in sizes.values())
    return passed
