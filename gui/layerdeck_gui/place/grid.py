"""The layer map's cells: which tensors each holds, and where it lies."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF

from layerdeck.model.model import Model
from layerdeck.model.roles import Role
from layerdeck.plan.groups import Selection, select_role

HEADER_HEIGHT = 16
_SIDE_WIDTH, _GAP = 20, 5


class Spot(NamedTuple):
    """Column -1 is the embeddings and the one past the last layer the output; row 0 is the KV."""

    column: int
    row: int


class Grid:
    def __init__(self, model: Model) -> None:
        self.columns = model.layer_count
        present = {tensor.role for tensor in model.tensors if tensor.layer is not None}
        roles = [role for role in Role if role in present]
        self.titles = ["KV cache", *(role.value for role in roles)]
        self.rows = len(self.titles)
        cells: dict[Spot, list[int]] = defaultdict(list)
        rest = []
        for tensor in model.tensors:
            if tensor.layer is not None:
                cells[Spot(tensor.layer, roles.index(tensor.role) + 1)].append(tensor.index)
            elif tensor.role is Role.EMBEDDINGS:
                cells[Spot(-1, 0)].append(tensor.index)
            else:
                rest.append(tensor.index)
        # Tables such as the RoPE factors have no cell; the tree and the lanes show them.
        output = select_role(model, Role.OUTPUT)
        cells[Spot(self.columns, 0)] = sorted(output.tensors) or rest
        self.cells = {spot: tuple(indices) for spot, indices in cells.items()}
        self.role_rows = [
            [self.cells.get(Spot(column, row), ()) for column in range(self.columns)]
            for row in range(1, self.rows)
        ]
        self.row_members = [frozenset().union(*cells) for cells in self.role_rows]

    def canonical(self, spot: Spot) -> Spot:
        return spot if 0 <= spot.column < self.columns else Spot(spot.column, 0)

    def clamp(self, spot: Spot) -> Spot:
        return Spot(min(max(spot.column, -1), self.columns), min(max(spot.row, 0), self.rows - 1))

    def box(self, first: Spot, last: Spot) -> Selection:
        columns = range(min(first.column, last.column), max(first.column, last.column) + 1)
        rows = range(min(first.row, last.row), max(first.row, last.row) + 1)
        spots = {self.canonical(Spot(column, row)) for column in columns for row in rows}
        tensors = frozenset(index for spot in spots for index in self.cells.get(spot, ()))
        return Selection(tensors, frozenset(s.column for s in spots if s.row == 0 <= s.column))

    def is_selected(self, spot: Spot, selection: Selection) -> bool:
        if spot.row == 0 and 0 <= spot.column < self.columns:
            return spot.column in selection.stages
        return not selection.tensors.isdisjoint(self.cells.get(self.canonical(spot), ()))


@dataclass(frozen=True)
class Geometry:
    grid: Grid
    width: int
    height: int
    titles_width: int

    @cached_property
    def left(self) -> float:
        return self.titles_width + _SIDE_WIDTH + _GAP

    @cached_property
    def step(self) -> float:
        return (self.width - self.left - _SIDE_WIDTH - _GAP - 1) / max(self.grid.columns, 1)

    @cached_property
    def row_height(self) -> float:
        return (self.height - HEADER_HEIGHT) / self.grid.rows

    def rect(self, first: int, last: int, row: int) -> QRectF:
        """A run of cells in one row, or a side column."""
        if not 0 <= first < self.grid.columns:
            x = self.titles_width if first < 0 else self.width - _SIDE_WIDTH - 1
            return QRectF(x, HEADER_HEIGHT, _SIDE_WIDTH, self.height - HEADER_HEIGHT - 2)
        left = round(self.left + first * self.step)
        right = round(self.left + (last + 1) * self.step)
        top = round(HEADER_HEIGHT + row * self.row_height)
        bottom = round(HEADER_HEIGHT + (row + 1) * self.row_height)
        return QRectF(left, top, max(right - left - 1, 1), bottom - top - 2)

    def spot(self, point: QPointF) -> Spot:
        column = (point.x() - self.left) // max(self.step, 0.001)
        return self.grid.clamp(
            Spot(int(column), int((point.y() - HEADER_HEIGHT) // self.row_height))
        )
