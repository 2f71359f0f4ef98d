"""The LoadSpec: a placement as llama.cpp takes it."""

from collections.abc import Iterable
from dataclasses import dataclass

from layerdeck.hardware.machine import CPU
from layerdeck.model.roles import DENSE_FFN_PATTERN, EXPERTS_PATTERN
from layerdeck.plan.patterns import numbers_pattern
from layerdeck.plan.plan import Pairs
from layerdeck.plan.settings import DEFAULTS, Settings

MAX_OVERRIDES = 4095
_MAX_BLOCKS = 4096


@dataclass(frozen=True)
class Override:
    """One rule. The first whose pattern is found in a tensor's name wins."""

    pattern: str
    buffer: str
    flag: tuple[str, ...] = ()  # the shorthand that it stands for, such as --n-cpu-moe 8

    def __str__(self) -> str:
        return " ".join(self.flag) or f"{self.pattern}={self.buffer}"

    @property
    def cpu_experts(self) -> int | None:
        """The slider value, if this rule is the slider."""
        if self.flag[:1] == ("--n-cpu-moe",):
            return int(self.flag[1])
        return _MAX_BLOCKS if self.flag == ("--cpu-moe",) else None


def _first_blocks(flag: str, count: int, tail: str) -> tuple[Override, ...]:
    if count == 0:
        return ()
    # The engine compiles every pattern for every tensor, so one rule stands for its N.
    blocks = numbers_pattern(range(min(count, _MAX_BLOCKS)))
    return (Override(rf"blk\.{blocks}{tail}", CPU, (flag, str(count))),)


def cpu_experts_rules(count: int) -> tuple[Override, ...]:
    return _first_blocks("--n-cpu-moe", count, EXPERTS_PATTERN)


def cpu_ffn_rules(count: int) -> tuple[Override, ...]:
    return _first_blocks("--n-cpu-ffn", count, DENSE_FFN_PATTERN)


ALL_EXPERTS_RULE = Override(EXPERTS_PATTERN, CPU, ("--cpu-moe",))


def join_rules(rules: Iterable[Override], separator: str = ",") -> str:
    """Spell rules as one -ot value, shorthands included."""
    return separator.join(f"{rule.pattern}={rule.buffer}" for rule in rules)


@dataclass(frozen=True)
class LoadSpec:
    model_path: str = ""
    devices: tuple[str, ...] | None = None  # None for the engine's own choice
    n_gpu_layers: int = -1  # negative for all
    tensor_split: tuple[float, ...] = ()
    split_mode: str = "layer"
    main_gpu: int = 0
    overrides: tuple[Override, ...] = ()
    settings: Settings = DEFAULTS
    rpc: tuple[str, ...] = ()
    passthrough: tuple[str, ...] = ()
    env: Pairs = ()
