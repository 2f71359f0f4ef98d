"""What a dry run reports in tensor mode."""

from dataclasses import dataclass

from layerdeck.engine.messages import DryRunReport


@dataclass(frozen=True)
class TensorSplitReport(DryRunReport):
    """Its allocations are each card's slices, so one tensor can be in several of them."""

    exchange: int = 0  # bytes on each card for adding up partial results, taken at the first prompt
