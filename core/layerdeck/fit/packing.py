"""A device for each piece, once the homes are chosen, and what that placement costs."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from layerdeck.fit.homes import CPU_NUMBER, Homes, home_of_each_stage, spans
from layerdeck.fit.problem import Piece, Problem, Trip
from layerdeck.fit.reserves import ReserveKey, Reserves

# This is so high that no gain in speed makes up for not fitting.
OVERFLOW_SECONDS_PER_BYTE = 1e-3
# A device that overflows fails the load, where the host may still swap. So it counts for more.
_DEVICE_OVERFLOW_WEIGHT = 2
# Costs that are closer than this differ only by rounding.
ROUNDING_SECONDS = 1e-12
# Each pin adds this share to the cost, so that of two equally fast plans the shorter rules win.
_PIN_PENALTY = 5e-5


class Timing(NamedTuple):
    """A token's time, and the trips that it has been charged for."""

    seconds: float
    trips: frozenset[Trip]


class _Excess(NamedTuple):
    """Bytes for which there is no room."""

    on_devices: int
    on_host: int
    paged: int  # the host's weights that come from disk, which `on_host` leaves out


class Packing:
    """A new packing holds only the cores and the fixed tensors. `fill` adds the pieces."""

    def __init__(self, problem: Problem, homes: Homes, reserves: Reserves) -> None:
        self.problem = problem
        self.homes = homes
        self.order = [share.device for share in homes]
        self.home_of = home_of_each_stage(homes, problem.stage_count)
        self.targets = [CPU_NUMBER] * len(problem.pieces)  # the device of each piece
        self.cost = 0.0
        self.pin_count = 0
        self._used = list(problem.fixed_bytes)
        self._core_seconds = 0.0
        self._add_cores()
        self._always_listed = problem.pinned_devices.union(self.home_of)
        self._host_cache = self._cache_on_host()
        self._reserves = reserves
        self._reserved = [0] * len(problem.devices)
        for device in (CPU_NUMBER, *self.order):
            self._reserved[device] = self._reserve(device, is_first=device in self.order[:1])
        self._limits = [
            budget - reserved
            for budget, reserved in zip(problem.budgets, self._reserved, strict=True)
        ]

    def _reserve(self, device: int, is_first: bool) -> int:
        has_output, is_cpu_a_home = device == self.home_of[-1], self.home_of[0] == CPU_NUMBER
        key = ReserveKey(device, is_first, has_output, is_cpu_a_home)
        return self._reserves.expected(key) + self._reserves.draft_share(device, self.homes)

    def _cache_on_host(self) -> int:
        caches = self.problem.layer_context
        if self.problem.plan.settings.kv_offload:
            caches = caches[: self.home_of.count(CPU_NUMBER)]
        return sum(caches)

    def _add_cores(self) -> None:
        problem = self.problem
        previous = CPU_NUMBER  # A token starts on the CPU, where the input is.
        for device, first, end in spans(self.homes, problem.stage_count):
            if first == end:
                continue
            sums = problem.core_sums[device]
            self._used[device] += sums.home_bytes[end] - sums.home_bytes[first]
            self._used[CPU_NUMBER] += sums.cpu_bytes[end] - sums.cpu_bytes[first]
            self._core_seconds += sums.seconds[end] - sums.seconds[first]
            if device != previous:
                self._core_seconds += problem.seconds_between(previous, device)
            previous = device

    def room(self, device: int) -> int:
        """The bytes that are still free. It is negative on a device that overflows."""
        return self._limits[device] - self._used[device]

    @property
    def listed(self) -> list[int]:
        """The devices that the plan will name. An idle one is left out, and needs no reserve."""
        return [n for n in self.order if self._used[n] > 0 or n in self._always_listed]

    def _excess(self) -> _Excess:
        on_devices = 0
        on_host = -self.room(CPU_NUMBER)
        for position, device in enumerate(self.listed):
            reserved = self._reserved[device]
            if position == 0 and device != self.order[0]:
                # The devices before it are idle, so the duties of the first one fall to it.
                reserved = self._reserve(device, is_first=True)
            needed = self._used[device] + reserved
            on_devices += max(needed - self.problem.budgets[device], 0)
            if device in self.problem.sharing_host_memory:
                on_host += self.problem.devices[device].taken_from_host(needed)
        on_host = max(on_host, 0)
        paged = 0
        if self.problem.paging:
            paged = min(on_host, self._used[CPU_NUMBER] - self._host_cache)
        return _Excess(on_devices, on_host - paged, paged)

    @property
    def overflow(self) -> int:
        """The bytes that don't fit, on all devices and in host memory together."""
        excess = self._excess()
        return excess.on_devices + excess.on_host

    @property
    def paged(self) -> int:
        return self._excess().paged

    def move(self, indices: Sequence[int], source: int, target: int) -> None:
        """Move the pieces with these indices. The caller brings `cost` up to date."""
        for index in indices:
            sizes = self.problem.pieces[index].sizes
            self._used[source] -= sizes[source]
            self._used[target] += sizes[target]
            self.targets[index] = target

    def timing(self, without: Container[int] = ()) -> Timing:
        """The pieces whose indices are in `without` count for nothing."""
        problem, home_of = self.problem, self.home_of
        seconds = self._core_seconds
        # A set, because one trip serves all that a stage has on the same device.
        trips = {
            problem.trips[stage][device]
            for stage, devices in enumerate(problem.pin_targets)
            for device in devices
        }
        for index, (piece, target) in enumerate(zip(problem.pieces, self.targets, strict=True)):
            if index in without:
                continue
            seconds += piece.read * problem.seconds_per_byte[target]
            if target != home_of[piece.stage]:
                trips.add(problem.trips[piece.stage][target])
        seconds += sum(
            problem.trip_seconds[home_of[trip.stage]][trip.device]
            for trip in trips
            if trip.device != home_of[trip.stage]
        )
        return Timing(seconds, frozenset(trips))

    def _count_pins(self) -> int:
        """Roughly how many pieces need a pin.

        Read backwards, the pieces start with the experts of the first layers. The slider covers
        those for as long as they are on the CPU. After that, a piece away from home needs a pin.
        """
        count = 0
        beyond_slider = False
        backwards = zip(reversed(self.problem.pieces), reversed(self.targets), strict=True)
        for piece, target in backwards:
            if target != CPU_NUMBER:
                beyond_slider = True
            if beyond_slider and target != self.home_of[piece.stage]:
                count += 1
        return count

    def evaluate(self) -> float:
        """The cost of the pieces as they are now. It updates `pin_count`, but not `cost`."""
        self.pin_count = self._count_pins()
        seconds = self.timing().seconds * (1 + _PIN_PENALTY * self.pin_count)
        excess = self._excess()
        seconds += excess.paged * self.problem.seconds_per_paged_byte
        overflow = _DEVICE_OVERFLOW_WEIGHT * excess.on_devices + excess.on_host
        return seconds + overflow * OVERFLOW_SECONDS_PER_BYTE

    def fill(self, relieve_host: bool = False) -> None:
        """Place the pieces greedily: each at home, or else on a device that beats the CPU.

        With `relieve_host`, a device with memory of its own takes pieces even if that is slower.
        """
        problem, per_byte = self.problem, self.problem.seconds_per_byte
        relievers = set(self.order) - problem.sharing_host_memory if relieve_host else set()
        takers = [
            device
            for device in sorted(self.order, key=lambda device: per_byte[device])
            if per_byte[device] <= per_byte[CPU_NUMBER] or device in relievers
        ]
        # Every other piece gets its turn, at home or away, before any expert takes up room.
        for experts in (False, True):
            for index in self._fill_homes(takers, experts):
                piece = problem.pieces[index]
                target = self._device_away_from_home(piece, takers, relievers)
                self.targets[index] = target
                self._used[target] += piece.sizes[target]
        self.cost = self.evaluate()

    def _fill_homes(self, takers: list[int], experts: bool) -> list[int]:
        """Put the experts, or all other pieces, at home. Return the indices of those left over."""
        used, limits = self._used, self._limits
        left_over = []
        for index, piece in enumerate(self.problem.pieces):
            if piece.is_expert != experts:
                continue
            home = self.home_of[piece.stage]
            if home in takers and used[home] + piece.sizes[home] <= limits[home]:
                self.targets[index] = home
                used[home] += piece.sizes[home]
            else:
                left_over.append(index)
        return left_over

    def _device_away_from_home(self, piece: Piece, takers: list[int], relievers: set[int]) -> int:
        """The first of the takers that has room and is worth the crossing, or else the CPU."""
        if piece.home_or_cpu_only:
            return CPU_NUMBER
        per_byte = self.problem.seconds_per_byte
        for device in takers:
            if self._used[device] + piece.sizes[device] > self._limits[device]:
                continue
            saved_seconds = piece.read * (per_byte[CPU_NUMBER] - per_byte[device])
            if device in relievers or saved_seconds > self.problem.crossing_seconds[device]:
                return device
        return CPU_NUMBER
