"""Fit for a Hexagon NPU: how many sessions share its layers, and how large their chunks are.

RAM is the only limit on what one session holds. But it maps only about 3 GiB at once, and beyond
that it has to map weights anew for each token.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layerdeck.base.units import MIB, format_size, plural
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.machine import Device
from layerdeck.memory.figures import Figures
from layerdeck.memory.npu_checks import always_mapped, limits_of, remapping_sessions, sessions_of
from layerdeck.plan.edits import change_settings, set_variable
from layerdeck.plan.ownership import is_users, without_fits_settings
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_machine
from layerdeck.plan.shares import split_stages

_MOST_SESSIONS = 4  # as many as llama.cpp's own examples use on one NPU
_CHUNK_STEP = 256 * MIB
# llama.cpp's script for Snapdragon gives these to every run.
_USUAL_SETTINGS = {"micro_batch": 1024, "threads": 6}


def _npus(plan: Plan) -> list[Device]:
    return [device for device in plan.machine.devices if device.backend is backends.HEXAGON]


def _session_names(count: int) -> list[str]:
    return [f"HTP{number}" for number in range(count)]


def may_choose_sessions(plan: Plan) -> bool:
    """Sessions that the user has named, sized or pinned to are theirs."""
    npus = _npus(plan)
    if not npus or hexagon.asks_for_sessions(dict(plan.env)):
        return False
    is_pinned = any(plan.machine[device] in npus[1:] for _, device in plan.hand_pins)
    is_one_npu = [npu.name for npu in npus] == _session_names(len(npus))
    holds_any_model = all(npu.capacity > hexagon.DEFAULT_MAPPING_LIMIT for npu in npus)
    return is_one_npu and holds_any_model and not is_pinned


def in_one_session(plan: Plan) -> Plan:
    """The start of a search, with the settings that suit an NPU."""
    plan, machine, npus = without_fits_settings(plan), plan.machine, _npus(plan)
    for further in npus[1:]:
        machine = machine.without(further.name)
    usual = {name: value for name, value in _USUAL_SETTINGS.items() if not is_users(plan, name)}
    plan = change_settings(with_machine(plan, machine).plan, **usual)
    # The window is left out of the search, since `over_sessions` deals with it afterwards.
    return set_variable(plan, hexagon.WINDOW_VARIABLE, str(npus[0].capacity // MIB))


def in_sessions(plan: Plan, count: int) -> Plan:
    """The layers that the NPU has, shared evenly among so many sessions."""
    npus = sessions_of(plan)
    machine, names = plan.machine, _session_names(count)
    for name in (name for name in names if name not in machine.names):
        machine = machine.with_device(replace(npus[0], name=name))
    held = dict(zip(plan.devices, plan.shares, strict=True))
    stages = sum(held.pop(npu.name) for npu in npus)
    homes = list(held.items())
    position = plan.devices.index(npus[0].name)
    homes[position:position] = zip(names, split_stages(stages, [1] * count), strict=True)
    devices, shares = zip(*homes, strict=True)
    return replace(plan, machine=machine, devices=devices, shares=shares)


def with_more_sessions(plan: Plan) -> Iterator[Plan]:
    """For a plan whose sessions are on one NPU."""
    names = [npu.name for npu in sessions_of(plan)]
    on_one_npu = all(session.physical == 0 for session in hexagon.sessions(dict(plan.env)))
    if names and on_one_npu and names == _session_names(len(names)):
        for count in range(len(names) + 1, _MOST_SESSIONS + 1):
            yield set_variable(in_sessions(plan, count), hexagon.DEVICES_VARIABLE, str(count))


def _with_chunks_that_take_turns(figures: Figures) -> Plan:
    """Two chunks should have room beside what stays mapped: the one in use, and the next."""
    plan, limits = figures.plan, limits_of(figures.plan)
    room = limits.mapping - max(always_mapped(figures, d.name) for d in sessions_of(plan))
    size = max(room // 2 // _CHUNK_STEP, 1) * _CHUNK_STEP
    if size >= limits.static or hexagon.MBUF_VARIABLE in dict(plan.env):
        return plan
    return set_variable(plan, hexagon.MBUF_VARIABLE, f"{limits.dynamic // MIB},{size // MIB}")


def over_sessions(found: Plan, given: Plan, size: Callable[[Plan], Figures]) -> tuple[Figures, str]:
    """The fewest sessions that can each map all they hold, or else the fewest that load.

    `found` is what the search has made of `in_one_session(given)`. A sentence says what was chosen.
    """
    one = replace(found, env=given.env)
    if not sessions_of(one):
        return size(one), ""
    tried = []
    for count in range(1, _MOST_SESSIONS + 1):
        tried.append(figures := size(in_sessions(one, count)))
        if figures.has_room and not figures.refused and not remapping_sessions(figures):
            said = f"Fit chose {count} sessions on the NPU, so that each can map all it holds."
            return figures, said if count > 1 else ""
    for figures in (size(_with_chunks_that_take_turns(figures)) for figures in tried):
        if not figures.refused:
            break
    count, chunk = len(sessions_of(figures.plan)), format_size(limits_of(figures.plan).static)
    return figures, f"Fit chose {plural(count, 'session')} on the NPU, with chunks of {chunk}."
