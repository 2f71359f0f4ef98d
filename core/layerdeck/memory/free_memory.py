"""A plan's machine as it is now, rather than as it was when the plan was made."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import psutil

from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import MIB
from layerdeck.engine.build import Build
from layerdeck.engine.process.children import PSUTIL_FAULTS
from layerdeck.engine.runners.base import started_runners
from layerdeck.hardware.binding import mismatch
from layerdeck.hardware.computers import MY_COMPUTER
from layerdeck.hardware.machine import CPU, Device, Machine, Origin, host, process_reserve
from layerdeck.hardware.visibility import as_seen, visibility_variables
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan


def _held_by_our_runs() -> Counter[str]:
    """A new load replaces ours, so what those hold is free for it."""
    held: Counter[str] = Counter()
    for runner in started_runners():
        in_host_memory = resident = 0
        is_locked = "mlock" in runner.plan.settings.load_mode
        for buffer in runner.buffers:
            device = runner.plan.machine.find(buffer.device)
            if buffer.device != CPU:
                held[buffer.device] += buffer.total
            # The system counts mapped weights as available, even while they are in use.
            on_host = buffer.device == CPU or (device and device.shares_host_memory)
            if on_host and (is_locked or not buffer.mapped):
                in_host_memory += buffer.total
        for pid in runner.pids:
            with suppress(*PSUTIL_FAULTS):
                resident += psutil.Process(pid).memory_info().rss
        held[CPU] += min(in_host_memory, resident)
        held.update({device.name: device.backend.overhead for device in runner.plan.listed})
    return held


def _detected_cards(plan: Plan, build: Build) -> list[Device]:
    env = dict(compile_plan(plan).env)
    try:
        found = build.detect_machine(env)
    except (EngineError, InputError):
        return []
    if not build.is_built_in:
        # A llama-server lists its devices under the variables, so it has applied them already.
        found = replace(found, seen_with=visibility_variables(env))
    return list(as_seen(found, env).devices)


def _is_same_card(one: Device, other: Device) -> bool:
    """A card that a variable has renumbered has its first name added to its description."""
    shorter, longer = sorted((one.description, other.description), key=len)
    return one.name == other.name and (longer == shorter or longer.startswith(f"{shorter} ("))


def _within_limit(cpu: Device, limit: int | None) -> Device:
    if limit is None:
        return cpu
    headroom = process_reserve(limit) if cpu.headroom is None else cpu.headroom
    if limit - headroom >= cpu.capacity - cpu.reserve:
        return cpu
    return replace(cpu, capacity=limit, headroom=headroom)


def has_detected_cards(plan: Plan) -> bool:
    return any(device.origin is Origin.DETECTED for device in plan.machine.devices)


def machine_now(plan: Plan, build: Build) -> Machine:
    """Described devices stay as they are. One that is gone, or is another, becomes assumed."""
    machine, ours = plan.machine, _held_by_our_runs()
    is_described_here = machine.name == MY_COMPUTER and not build.is_built_in and plan.devices
    cards = _detected_cards(plan, build) if has_detected_cards(plan) or is_described_here else []

    def refreshed(device: Device) -> Device:
        namesakes = (card for card in cards if card.name == device.name)
        if device.origin is not Origin.DETECTED:
            is_another = is_described_here and any(mismatch(device, card) for card in namesakes)
            return replace(device, origin=Origin.ASSUMED) if is_another else device
        if device.name == CPU:
            return replace(device, capacity=host().capacity + ours[CPU] // MIB * MIB)
        now = next((card for card in cards if _is_same_card(card, device)), None)
        if now is None:
            return replace(device, origin=Origin.ASSUMED)
        regained = ours[device.name] // MIB * MIB
        if device.kind == "npu":  # Its memory is the host's, of which it keeps no count.
            return replace(device, capacity=now.capacity + regained)
        regained = min(regained, now.overhead)
        capacity, overhead = now.capacity + regained, now.overhead - regained
        device = replace(device, carve_out=now.carve_out, is_budget=now.is_budget)
        return replace(device, capacity=capacity, overhead=overhead)

    cpu = _within_limit(refreshed(machine.cpu), plan.memory_limit)
    return replace(machine, cpu=cpu, devices=tuple(map(refreshed, machine.devices)))
