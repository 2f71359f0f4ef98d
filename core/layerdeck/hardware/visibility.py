"""The machine as a process sees it under CUDA_VISIBLE_DEVICES and its like."""

from collections.abc import Mapping
from dataclasses import replace

from layerdeck.hardware.machine import Device, Machine

# Each variable and the device names that it governs, in the order in which they take effect.
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "CUDA",
    "ROCR_VISIBLE_DEVICES": "ROCm",
    "HIP_VISIBLE_DEVICES": "ROCm",
    "MUSA_VISIBLE_DEVICES": "MUSA",
    "GGML_VK_VISIBLE_DEVICES": "Vulkan",
    "ASCEND_RT_VISIBLE_DEVICES": "CANN",
}


def visibility_variables(env: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, env[name]) for name in _VARIABLES if name in env)


def visible_positions(value: str, count: int) -> list[int]:
    """Which of `count` cards a variable lists. As in CUDA, the list ends at its first mistake."""
    positions: list[int] = []
    for word in value.replace(",", " ").split():
        if not word.isdecimal() or int(word[:9]) >= count or int(word) in positions:
            break
        positions.append(int(word))
    return positions


def _number(card: Device) -> int:
    return int(card.name.removeprefix(card.backend.prefix))


def _seen_cards(cards: list[Device], value: str) -> list[Device]:
    words = value.replace(",", " ").split()
    positions = visible_positions(value, len(cards))
    hides_all = not words or words[0].startswith("-") or words[0].lower() in ("none", "void")
    if len(positions) < len(words) and not hides_all:
        if len(words) >= len(cards):
            return cards  # it names cards beyond these, so these are the ones that it leaves
        if not words[0].isdecimal():
            # Only the driver knows which cards these UUIDs are. The smallest are the safe guess.
            smallest = sorted(cards, key=lambda card: card.capacity)[: len(words)]
            positions = sorted(map(cards.index, smallest))
    seen = []
    for number, position in enumerate(positions):
        card = cards[position]
        if number != _number(card):
            description = f"{card.description} ({card.name} on the machine)".strip()
            card = replace(card, name=f"{card.backend.prefix}{number}", description=description)
        seen.append(card)
    return seen


def _governed(env: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each kind of card, with the value that selects among them."""
    found = [(_VARIABLES[name], value) for name, value in visibility_variables(env)]
    if "CUDA_VISIBLE_DEVICES" in env and "HIP_VISIBLE_DEVICES" not in env:
        found.append(("ROCm", env["CUDA_VISIBLE_DEVICES"]))  # HIP reads it in place of its own
    return found


def as_seen(machine: Machine, env: Mapping[str, str]) -> Machine:
    """The machine under a plan's variables. One that is already seen so stays as it is."""
    variables = visibility_variables(env)
    if variables == machine.seen_with:
        return machine
    whole = replace(machine.whole or machine, seen_with=())
    devices = list(whole.devices)
    for prefix, value in _governed(env):
        cards = sorted((d for d in devices if d.backend.prefix == prefix), key=_number)
        if (seen := _seen_cards(cards, value)) != cards:
            devices = [*seen, *(device for device in devices if device not in cards)]
    if tuple(devices) == whole.devices:
        return replace(whole, seen_with=variables)
    return replace(whole, devices=tuple(devices), seen_with=variables, whole=whole)
