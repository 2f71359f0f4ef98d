"""The link over which a card gets weights from host memory."""

from typing import NamedTuple

_GB_PER_LANE = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}
_USABLE_SHARE = 0.75  # what uploads from pinned memory reach of the nominal rate


class Pcie(NamedTuple):
    """A card's interface, or a slot."""

    generation: int
    lanes: int

    def __str__(self) -> str:
        return f"PCIe {self.generation}.0 x{self.lanes}"

    @property
    def link(self) -> float:
        """GB/s of uploads from pinned memory. It is 0 for a generation that we don't know."""
        return round(_GB_PER_LANE.get(self.generation, 0) * self.lanes * _USABLE_SHARE, 1)

    def in_slot(self, slot: "Pcie") -> "Pcie":
        return Pcie(min(self.generation, slot.generation), min(self.lanes, slot.lanes))


USUAL_SLOT = Pcie(4, 16)
SLOTS = (*(Pcie(gen, lanes) for gen in (5, 4, 3) for lanes in (16, 8, 4)), Pcie(3, 1))
