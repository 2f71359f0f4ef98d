"""What sizing a projector and sizing adapters have in common."""

from layerdeck.engine.messages import Held
from layerdeck.hardware.buffers import Buffer, Owner, device_of
from layerdeck.hardware.machine import Machine
from layerdeck.memory.figures import owned_by


def buffers_of(held: Held, owner: Owner, machine: Machine) -> tuple[Buffer, ...]:
    buffers = [
        Buffer(
            name,
            device_of(name, machine),
            weights=held.weights.get(name, 0),
            compute=held.compute.get(name, 0),
        )
        for name in held.weights | held.compute
    ]
    return owned_by(owner, buffers)
