"""What sizing a companion gives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from layerdeck.hardware.buffers import Buffer, Owner


@dataclass(frozen=True)
class Sized:
    """A companion that the engine would not load raises RefusedError instead."""

    buffers: tuple[Buffer, ...] = ()
    unsized: tuple[str, ...] = ()  # what takes memory and is not counted; it bars a green verdict
    caveats: tuple[str, ...] = ()  # what is only approximate


def owned_by(owner: Owner, buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
    """The buffers as this owner's. Its name is added to theirs, which keeps names unique."""
    return tuple(replace(b, name=f"{b.name} ({owner.value})", owner=owner) for b in buffers)
