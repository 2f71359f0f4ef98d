"""The layer splits that the search tries: all of them, first guesses, or a split's neighbours."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, permutations

from layerdeck.fit.homes import Homes, Share, make_homes
from layerdeck.fit.problem import Problem
from layerdeck.fit.reserves import ReserveKey, Reserves

# The number of orders and of pairs grows fast, so with more devices only some are tried.
_MOST_DEVICES_FOR_ALL_ORDERS = 3
_MOST_DEVICES_FOR_ALL_PAIRS = 4
# The CPU's stages come before those of the first device, whose position in the homes is 0.
_CPU_POSITION = -1


def _device_orders(problem: Problem) -> list[Sequence[int]]:
    """Order matters, as the first device needs room to process prompts for the CPU's weights."""
    fastest_first = problem.usable_devices()
    leaders = problem.for_prompts()
    if len(fastest_first) <= _MOST_DEVICES_FOR_ALL_ORDERS:
        return [order for order in permutations(fastest_first) if set(order[:1]) <= set(leaders)]
    largest_first = sorted(fastest_first, key=lambda device: -problem.budgets[device])
    return [
        sorted(order, key=lambda device: device not in leaders)
        for order in (fastest_first, largest_first)
    ]


def every_split(problem: Problem) -> Iterator[Homes]:
    for order in _device_orders(problem):
        # Picture a row of the stages with one divider for each device among them. A device gets
        # the stages between its divider and the next, and the CPU those before the first.
        row_length = problem.stage_count + len(order)
        for dividers in combinations(range(row_length), len(order)):
            counts = [after - before - 1 for before, after in pairwise((*dividers, row_length))]
            yield make_homes(order, counts)


def first_guesses(problem: Problem, reserves: Reserves) -> Iterator[Homes]:
    for order in _device_orders(problem):
        yield _filled_from_the_back(problem, reserves, order, with_experts=True)
        yield _filled_from_the_back(problem, reserves, order, with_experts=False)
        yield _all_on_first_device(problem, order)
        yield all_on_cpu(order)
        yield _in_proportion_to_budgets(problem, order)


def all_on_cpu(order: Sequence[int]) -> Homes:
    return tuple(Share(device, 0) for device in order)


def _all_on_first_device(problem: Problem, order: Sequence[int]) -> Homes:
    return (Share(order[0], problem.stage_count), *all_on_cpu(order[1:]))


def _in_proportion_to_budgets(problem: Problem, order: Sequence[int]) -> Homes:
    budgets = [max(problem.budgets[device], 1) for device in order]
    counts = [problem.stage_count * budget // sum(budgets) for budget in budgets]
    counts[0] += problem.stage_count - sum(counts)  # The first device takes what rounding left.
    return make_homes(order, counts)


def _stage_sizes(problem: Problem, device: int, with_experts: bool) -> list[int]:
    """The bytes of each stage on a device, without the pieces that it could never hold."""
    sizes = [after - before for before, after in pairwise(problem.core_sums[device].home_bytes)]
    for piece in problem.pieces:
        wanted = with_experts or not piece.is_expert
        if wanted and piece.sizes[device] <= problem.budgets[device]:
            sizes[piece.stage] += piece.sizes[device]
    return sizes


def _filled_from_the_back(
    problem: Problem, reserves: Reserves, order: Sequence[int], with_experts: bool
) -> Homes:
    """From the last device to the first, each takes as many of the last stages as it can hold.

    The first device never counts experts, so that as few stages as possible are left to the CPU.
    """
    stages_left = problem.stage_count
    shares = []
    for device in reversed(order):
        is_first = device == order[0]
        key = ReserveKey(device, is_first, has_output=stages_left == problem.stage_count)
        room = problem.budgets[device] - problem.fixed_bytes[device] - reserves.expected(key)
        taken = 0
        if problem.can_be_home(device):
            sizes = _stage_sizes(problem, device, with_experts and not is_first)
            for size in reversed(sizes[:stages_left]):
                if size > room:
                    break
                room -= size
                taken += 1
        shares.append(Share(device, taken))
        stages_left -= taken
    return tuple(reversed(shares))


def neighbours(homes: Homes, step: int) -> Iterator[Homes]:
    """The splits in which one device, or the CPU, has given `step` stages to another.

    Some of them give away more stages than there are, so the caller must check each.
    """
    try_all_pairs = len(homes) <= _MOST_DEVICES_FOR_ALL_PAIRS
    for giver, taker in permutations(range(_CPU_POSITION, len(homes)), 2):
        adjacent = abs(giver - taker) == 1
        with_cpu_or_first_device = min(giver, taker) in (_CPU_POSITION, 0)
        if try_all_pairs or adjacent or with_cpu_or_first_device:
            shares = list(homes)
            for position, change in ((giver, -step), (taker, step)):
                if position != _CPU_POSITION:
                    share = homes[position]
                    shares[position] = Share(share.device, share.stages + change)
            yield tuple(shares)
