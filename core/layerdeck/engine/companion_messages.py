"""The values that pass between the app and a worker when it sizes a projector or adapters."""

from typing import NamedTuple

from layerdeck.hardware.machine import Device
from layerdeck.plan.plan import Pairs


class Held(NamedTuple):
    """Bytes, by the name of their buffer."""

    weights: dict[str, int]
    compute: dict[str, int]


class ProjectorRequest(NamedTuple):
    """All that a projector's figures depend on. The worker remembers them by it."""

    path: str
    modified: int  # It tells a replaced file from the one that was sized.
    device: Device | None  # None for the CPU
    env: Pairs
    flash_attention: str
    min_tokens: int | None
    max_tokens: int | None


class ProjectorReport(NamedTuple):
    held: Held
    width: int  # of the embeddings that it hands to the model
    warm_up_tokens: int  # of the input that its compute buffer is reserved for
    max_tokens: int | None  # of the largest image; None where the image's size is fixed
    needs_one_batch: bool  # The model must see all the tokens of an image at once.


class AdapterFiles(NamedTuple):
    loras: tuple[str, ...]
    control_vector_width: int  # 0 without control vectors, which are summed into one
