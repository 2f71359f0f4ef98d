"""Which real device a described one is. Builds number their devices as they find them."""

from collections.abc import Sequence

from layerdeck.base.units import format_size
from layerdeck.hardware import catalogue
from layerdeck.hardware.machine import Device


def _model_of(device: Device) -> str:
    known = catalogue.look_up(device.description, device.capacity + device.overhead)
    return (known.title if known else device.description).split(" (")[0]


def is_same_model(one: Device, other: Device) -> bool:
    if one.endpoint or other.endpoint:
        return False
    if one.shares_host_memory and other.shares_host_memory:
        return True  # A computer has one such chip, whatever a back end calls it.
    return bool(one.description) and _model_of(one) == _model_of(other)


def bindings(described: Sequence[Device], real: Sequence[Device]) -> dict[str, Device]:
    """The real device for each described name that has one. A name that is right stays."""
    found = {d.name: r for d in described for r in real if r.name == d.name and is_same_model(d, r)}
    for device in (device for device in described if device.name not in found):
        spare = [r for r in real if r not in found.values() and is_same_model(device, r)]
        if spare:
            found[device.name] = min(spare, key=lambda r: r.kind != device.kind)
    return found


def mismatch(planned: Device, real: Device) -> str:
    """Why a plan for the one must not run on the other, which has the same name; or nothing."""
    here = f"{real.name} is {real.description or 'another device'} here"
    if real.integrated and not planned.shares_host_memory and planned.virtual:
        return f"{here}, which has no memory of its own, but the plan is for a card."
    total = real.capacity + real.overhead
    if planned.virtual and not real.shares_host_memory and 0 < total < planned.capacity:
        sizes = f"{format_size(total)}, but the plan is for {format_size(planned.capacity)}"
        return f"{here}, with {sizes}."
    if not planned.virtual and not is_same_model(planned, real) and planned.description:
        return f"{here}, but the plan is for {planned.description}."
    return ""
