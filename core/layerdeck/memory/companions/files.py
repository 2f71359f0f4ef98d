"""What sizing a projector and sizing adapters have in common."""

from pathlib import Path

from layerdeck.base.errors import InputError, RefusedError
from layerdeck.engine.messages import Held
from layerdeck.hardware.buffers import Buffer, Owner, device_of
from layerdeck.hardware.machine import Machine
from layerdeck.memory.sized import owned_by
from layerdeck.model.gguf import Header
from layerdeck.model.shards import read_file_header


def header_of(path: Path) -> Header:
    """Reading it here gives a missing or damaged file a clearer sentence than the engine's."""
    if "\0" in str(path):
        raise RefusedError(f"{str(path)!r} is not a file's name.")
    try:
        return read_file_header(path)
    except InputError as error:
        raise RefusedError(str(error)) from None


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
