"""Fit against --fit and the best plan, on seeded simulated computers. Exits with 1 on a miss."""

import argparse
import statistics
import sys

from common import print_table
from layerdeck.memory.sizer import Sizer
from support.simulated_fit import SETUPS, outcome

MOST_SLOWER, PLAIN_BEHIND, INFORMED_BEHIND = 1.05, 1.10, 1.05


def _row(title: str, ratios: list[float]) -> tuple[str, ...]:
    figures = (statistics.median(ratios), statistics.quantiles(ratios, n=10)[-1], max(ratios))
    return title, *(f"{figure:.2f}" for figure in figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--computers", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.computers)
    with Sizer() as sizer:
        # Computers with the same model and card share their dry runs.
        found = [outcome(seed, sizer) for seed in sorted(seeds, key=lambda s: s % len(SETUPS))]
    against = [one.plain / one.own_fit for one in found]
    plain, informed = [one.plain for one in found], [one.informed for one in found]
    rows = (
        _row("Fit, over --fit", against),
        _row("--fit, over the best", [one.own_fit for one in found]),
        _row("Fit, over the best", plain),
        _row("Fit with the probe and a trace, over the best", informed),
    )
    print_table(("Time of a request", "Median", "9 in 10", "Worst"), rows)
    print(f"\nThe best plan has a cache on {sum(one.best_has_cache for one in found)} of them.")
    is_close = statistics.median(plain) <= PLAIN_BEHIND
    is_close &= statistics.median(informed) <= INFORMED_BEHIND
    return 0 if is_close and max(against) <= MOST_SLOWER else 1


if __name__ == "__main__":
    sys.exit(main())
