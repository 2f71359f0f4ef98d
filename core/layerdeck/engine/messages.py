"""The values that pass between the app and its worker processes."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from layerdeck.hardware.machine import Device
from layerdeck.plan.plan import Pairs
from layerdeck.plan.spec import LoadSpec

Message = dict[str, str]  # role and content


class FoundDevice(NamedTuple):
    name: str
    description: str
    free: int
    total: int
    integrated: bool = False


class EngineInfo(NamedTuple):
    version: str
    backends: tuple[str, ...]
    devices: tuple[FoundDevice, ...]


class DryRunRequest(NamedTuple):
    path: str
    spec: LoadSpec
    devices: tuple[Device, ...]
    as_fitter: bool = False  # size compute as llama-fit-params does, not as llama-server
    shortcuts: bool = True  # Tests turn them off, which must give the same report more slowly.
    wants_logged_compute: bool = False  # to compare with another build's own dry run


class Allocation(NamedTuple):
    """Tensors that the engine allocates together, in the order it made them."""

    buffer: str
    tensors: list[tuple[str, int]]


@dataclass(frozen=True)
class DryRunReport:
    allocations: list[Allocation]  # In a tensor split, each card has a slice of the same tensor.
    compute: dict[str, int]
    moe_cache: dict[str, int]
    homes: list[str]  # of each stage
    flash_attention: bool
    logged_compute: dict[str, int] = field(default_factory=dict)  # by llama.cpp's own dry run
    exchange: int = 0  # each card's bytes for a tensor split's AllReduce, from the first prompt on


class SpeculationReport(NamedTuple):
    draft: DryRunReport  # its weights and its context
    hidden_states: dict[str, int]  # what the model takes to hand them to the draft, by buffer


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


class Routed(NamedTuple):
    token: int
    experts: dict[int, list[int]]  # by layer


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int  # those that were processed, so without a cached start
    prompt_seconds: float
    tokens: int
    seconds: float  # from the first token to the last
    ended: Literal["stop", "length", "cancelled"] = "stop"

    @property
    def speed(self) -> float:
        """Tokens per second. The first token comes with the prompt, so it is not counted."""
        return (self.tokens - 1) / self.seconds if self.tokens > 1 and self.seconds else 0.0

    @property
    def prompt_speed(self) -> float:
        return self.prompt_tokens / self.prompt_seconds if self.prompt_seconds else 0.0


@dataclass(frozen=True)
class Status:
    cache_used: int = 0  # tokens
    cache_size: int = 0
    device_free: dict[str, int] = field(default_factory=dict)
