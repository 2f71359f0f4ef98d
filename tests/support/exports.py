"""Plans and checks shared by the tests of exports for other programs."""

import json
import random
import subprocess
from dataclasses import replace

import pytest

from layerdeck.formats.llamacpp.load_log import LoadLog
from layerdeck.hardware.machine import described, parse_device
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from support.plans import random_plan

AWKWARD_NAMES = ("a b 'c' \"d\"", "$HOME $(id) `id` %PATH% ^x", "#1; -c 5", "a\nb", "модель 模型")
_LOG_ROUNDING = 0.011 * 2**20


def read_log(text, machine):
    log = LoadLog()
    for line in text.splitlines():
        log.feed(line)
    return log.buffers(machine)


def machine_with(*names):
    return described(parse_device(f"{name}=24GiB") for name in ("CPU", *names))


def random_plans(model, count, *names):
    return [random_plan(model, machine_with(*names), random.Random(seed)) for seed in range(count)]


def one_gpu_plan(model, **changes):
    plan = Plan(model, machine_with("CUDA0"), ("CUDA0",), (model.layer_count + 1,), cpu_experts=3)
    return replace(plan, **{"settings": Settings(context=2048)} | changes)


def split_plan(model, machine, **settings):
    """Layers on the CPU and on two devices in reverse order, with the slider and a pin."""
    devices = tuple(reversed(machine.names))
    return Plan(
        model,
        machine,
        devices,
        (3, model.layer_count - 4),
        cpu_experts=4,
        pins=(("blk.0.attn_q.weight", devices[1]), ("blk.6.attn_k.weight", "CPU")),
        settings=Settings(context=512, micro_batch=128, **settings),
    )


def model_named(path, folder, name):
    link = folder / f"{name}.gguf"
    try:
        link.hardlink_to(path)
    except OSError:
        pytest.skip("this file system can't have such a name")
    return open_file(link)


def one_sequence(plan):
    """For programs without slots, whose exports say nothing of them."""
    return replace(plan, settings=replace(plan.settings, slots=0))


def words_from_bash(text, program):
    """The arguments that a real bash hands to the program."""
    script = f"{program}() {{ printf '%s\\0' \"$@\"; }}\n{text}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def only_flags(candidates):
    (candidate,) = candidates
    return candidate.flags


def read_json(module, **values):
    return only_flags(module.read(json.dumps(values)))


def assert_log_has_planned_buffers(sizer, plan, log, parts):
    """Mapped weights are left out: the log gives the span of the file, not the tensors."""

    def sizes(buffers):
        return {
            (buffer.name, part): getattr(buffer, part)
            for buffer in buffers
            for part in parts
            if getattr(buffer, part) > _LOG_ROUNDING and not buffer.mapped
        }

    planned = sizes(sizer.dry_run(plan).buffers)
    assert planned
    assert sizes(read_log(log, plan.machine)) == pytest.approx(planned, abs=2 * _LOG_ROUNDING)
