"""What the figures of row and tensor mode leave out."""

from dataclasses import replace

from layerdeck.base.units import format_size
from layerdeck.engine.messages import DryRunReport, TensorSplitReport
from layerdeck.hardware import backends
from layerdeck.memory.figures import Figures
from layerdeck.memory.sized import Sized
from layerdeck.plan.plan import Plan

# The back ends of which we know what they allocate to pass results between cards.
_KNOWN = (backends.CUDA, backends.ROCM)


def _rows(plan: Plan) -> Sized:
    # Hexagon's buffer for rows is its ordinary one, so there whole layers are the truth.
    if all(device.backend is backends.HEXAGON for device in plan.listed):
        return Sized()
    return Sized(unsized=("Split mode row is sized as whole layers, not as each card's rows",))


def _tensors(figures: Figures, exchange: int) -> Sized:
    plan = figures.plan
    unsized, caveats = [], []
    if len(plan.listed) > 1:
        if all(device.backend in _KNOWN for device in plan.listed):
            caveats.append("A tensor split is approximate on builds with NCCL, which adds buffers")
        else:
            unsized.append("Buffers that this back end adds for a tensor split are not counted")
    if exchange:
        growth = f"At the first long prompt a tensor split takes {format_size(exchange)} more"
        caveats.append(f"{growth} on each card")
        if tight := [name for name in plan.devices if figures.usage[name].spare < exchange]:
            unsized.append(f"{growth}, for which there is no room on {' and '.join(tight)}")
    return Sized(unsized=tuple(unsized), caveats=tuple(caveats))


def with_split_limits(figures: Figures, report: DryRunReport) -> Figures:
    """The figures, with what their split mode leaves out. Call it again after adding buffers."""
    if isinstance(report, TensorSplitReport):
        left_out = _tensors(figures, report.exchange)
    elif figures.plan.split_mode == "row":
        left_out = _rows(figures.plan)
    else:
        return figures
    return replace(
        figures,
        unsized=tuple(dict.fromkeys((*figures.unsized, *left_out.unsized))),
        caveats=tuple(dict.fromkeys((*figures.caveats, *left_out.caveats))),
    )
