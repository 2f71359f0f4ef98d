"""Measures this computer through a build, with a generated model. It is slow to import.

Every token of that model uses all of its experts, so the bytes that are read or uploaded are known.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.errors import EngineError
from layerdeck.base.units import MIB, plural
from layerdeck.engine.build import Build
from layerdeck.engine.runners.base import ignore
from layerdeck.hardware.cores import cores_here, thread_counts
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.model.generated import Shape, write_generated
from layerdeck.model.model import Model
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import change_settings, new_plan, set_cpu_experts
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.bandwidth import GIGA, takes_uploads
from layerdeck.speed.costs import FITTED
from layerdeck.speed.estimate import breakdown, layer_seconds, traffic
from layerdeck.speed.probed import keep_probed
from layerdeck.speed.rates import Speeds
from layerdeck.speed.timing import FEWEST_TOKENS, Stopwatch, Workload

# At 700 MB it is larger than any desktop's CPU cache, and its experts are of a usual size.
_SHAPE = Shape(
    "Probe",
    layers=32,
    width=1024,
    heads=8,
    kv_heads=2,
    experts=8,
    experts_used=8,
    expert_width=1536,
    weights="Q4_K",
)
_ROOM_BESIDE_WEIGHTS = 256 * MIB
_WITH_UPLOADS = Workload(prompt_tokens=64, tokens=16)
_GENERATION_ONLY = Workload(prompt_tokens=2, tokens=12, repeats=2)
_SECONDS, _SECONDS_FOR_A_LOAD = 30, 60
_GAIN_FOR_OTHER_THREADS = 1.05
# Noise must not make a difference of two timings vanish, so it keeps this share of the larger.
_LEAST_SHARE = 0.2


class Probed(NamedTuple):
    machine: Machine
    remarks: list[str]  # on what could not be measured
    seconds: float

    @property
    def cpu_rate(self) -> float:
        """GB/s of weights that the CPU really computes with."""
        return self.machine.cpu.bandwidth / FITTED.host_slowdown

    @property
    def summary(self) -> str:
        threads = self.machine.cpu.threads
        best = f", best with {plural(threads, 'thread')}" if threads else ""
        links = (
            f"{device.name} gets weights at {device.link:.1f} GB/s from pinned memory, and "
            f"{device.mapped_link:.1f} from a mapped file."
            for device in self.machine.devices
            if device.mapped_link
        )
        cpu = f"The CPU reads weights at {self.cpu_rate:.1f} GB/s{best}."
        return " ".join((cpu, *links, *self.remarks))


def _beyond(seconds: float, known_part: float) -> float:
    return max(seconds - known_part, _LEAST_SHARE * seconds)


def _plan(model: Model, cpu: Device, *card: Device) -> Plan:
    settings = Settings(context=512, slots=1, prompt_cache_mib=0)
    return new_plan(model, Machine(cpu, card), settings)


class Probe:
    """`run` blocks. `stopwatch.cancel` works from any thread."""

    def __init__(self, build: Build) -> None:
        self.stopwatch = Stopwatch()
        self.on_status: Callable[[str], object] = ignore
        self._build = build
        self._remarks: list[str] = []
        self._deadline = self._longest_load = 0.0

    def _time(self, plan: Plan, work: Workload) -> Speeds:
        timing = self.stopwatch.time(self._build.runner(plan), work, limit=_SECONDS_FOR_A_LOAD)
        if timing.speeds is None:
            raise EngineError(timing.error)
        self._longest_load = max(self._longest_load, timing.seconds)
        return timing.speeds

    def _has_time(self, loads: int) -> bool:
        return time.monotonic() + loads * self._longest_load < self._deadline

    def _link(self, plan: Plan, on_card: Speeds) -> float:
        """GB/s. The last layer computes only the prompt's last token, which the CPU does."""
        speeds = self._time(plan, replace(_WITH_UPLOADS, tokens=FEWEST_TOKENS))
        uploaded = sum(t.nbytes for layer in plan.model.layers[:-1] for t in layer if t.is_expert)
        tokens = _WITH_UPLOADS.prompt_tokens
        seconds = _beyond(tokens / speeds.prompt, tokens / on_card.prompt)
        return round(uploaded / seconds / GIGA, 1)

    def _measure_card(self, model: Model, cpu: Device, card: Device) -> Device:
        self.on_status(f"Measuring {card.name}")
        whole = _plan(model, cpu, card)
        on_card = self._time(whole, _WITH_UPLOADS)
        reading = breakdown(whole).devices[card.name]
        layer = _beyond(1 / on_card.generation, reading) / model.layer_count
        card = replace(card, layer_microseconds=round(layer * 1e6))
        if not takes_uploads(card):
            return card
        mapped = set_cpu_experts(whole, model.layer_count)
        mapped_link = self._link(mapped, on_card)
        link = self._link(change_settings(mapped, load_mode="none"), on_card)
        return replace(card, link=link, mapped_link=mapped_link)

    def _measure_cards(self, model: Model, machine: Machine) -> Machine:
        for card in (device for device in machine.devices if device.kind == "gpu"):
            if card.capacity < model.nbytes + _ROOM_BESIDE_WEIGHTS:
                self._remarks.append(f"{card.name} has too little free memory to be measured.")
            elif not self._has_time(loads=4):
                self._remarks.append(f"There was no time left to measure {card.name}.")
            else:
                try:
                    machine = machine.with_device(self._measure_card(model, machine.cpu, card))
                except EngineError as error:
                    self._remarks.append(f"{card.name} could not be measured. {error}")
        return machine

    def _measure_cpu(self, model: Model, machine: Machine) -> Device:
        """As it will be used: on the experts, with a card for the rest if there is one."""
        self.on_status("Measuring the CPU")
        cards = [device for device in machine.devices if device.layer_microseconds][:1]
        plan = _plan(model, machine.cpu, *cards)
        plan = set_cpu_experts(plan, model.layer_count) if cards else plan
        usual = self._time(plan, _GENERATION_ONLY).generation
        speeds = {0: usual * _GAIN_FOR_OTHER_THREADS}
        cores = cores_here()
        for count in (n for n in thread_counts(cores) if n != cores.usual):
            if self._has_time(loads=1):
                other = change_settings(plan, threads=count)
                speeds[count] = self._time(other, _GENERATION_ONLY).generation
        threads = max(speeds, key=speeds.__getitem__)
        layer = cards[0].layer_microseconds / 1e6 if cards else layer_seconds(plan.machine)
        correction = (layer - layer_seconds(plan.machine)) * model.layer_count
        rest = breakdown(plan).time.rest + correction
        seconds = _beyond(1 / (speeds[threads] if threads else usual), rest)
        nominal = traffic(plan)[CPU] / seconds * FITTED.host_slowdown
        return replace(machine.cpu, bandwidth=round(nominal / GIGA, 1), threads=threads)

    def run(self) -> Probed:
        """From now on, every estimate for this computer uses the result."""
        started = time.monotonic()
        self._deadline = started + _SECONDS
        self.on_status("Making a test model")
        machine = self._build.runnable_machine()
        with tempfile.TemporaryDirectory(prefix="layerdeck-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "probe.gguf")
            write_generated(path, _SHAPE)
            model = open_file(path)
            machine = self._measure_cards(model, machine)
            machine = machine.with_device(self._measure_cpu(model, machine))
        keep_probed(machine)
        return Probed(machine, self._remarks, time.monotonic() - started)
