"""Plans written as on the command line."""

import shlex
from functools import cache

from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import described, parse_device
from layerdeck.model.samples import open_sample
from layerdeck.plan.plan import pairs
from layerdeck.plan.resolve import resolve
from layerdeck.plan.spec import LoadSpec

sample = cache(open_sample)


def planned(model, devices="CUDA0=24G", flags="", **env):
    """`model` is a sample's name or a Model. The context is 4096 unless the flags say otherwise."""
    host = "" if "CPU=" in devices else "CPU=1024G "
    machine = described(map(parse_device, (host + devices).split()))
    spec = parse_flags(["-c", "4096", *shlex.split(flags)]).over(LoadSpec(env=pairs(env)))
    return resolve(spec, sample(model) if isinstance(model, str) else model, machine)


def by_name(figures):
    return {buffer.name: buffer for buffer in figures.buffers}
