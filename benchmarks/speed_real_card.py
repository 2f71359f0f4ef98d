"""The estimate and Fit's choice against speeds measured on a real card. Exits with 1 on a miss."""

import os
import sys
import tempfile

from common import print_table
from layerdeck.fit.goals import DEFAULT_GOAL, fit
from layerdeck.memory.sizer import Sizer
from layerdeck.speed.rates import REQUEST
from support import real_card

SPREAD, INSIDE, BEHIND = 1.3, 0.8, 0.10


def _count(ratios: list[float]) -> int:
    return sum(1 / SPREAD <= ratio <= SPREAD for ratio in ratios)


def main() -> int:
    with tempfile.TemporaryDirectory() as home, Sizer() as sizer:
        os.environ["LAYERDECK_HOME"] = home
        rows = list(real_card.ratios(sizer))
        chosen = real_card.measured_like(fit(sizer, real_card.start(), DEFAULT_GOAL).figures.plan)
    cells = ((row.title, *(f"{ratio:.2f}" for ratio in ratios)) for row, ratios in rows)
    print_table(("Estimate over measured", "Generation", "Prompts", "100 tokens"), cells)
    groups = {
        "Long prompts, fitted to": [r.prompt for _, r in rows],
        "Generation with a cache, fitted to": [r.generation for row, r in rows if row.cache_mib],
        "Generation without": [r.generation for row, r in rows if not row.cache_mib],
        "Prompts of 100 tokens, fitted to": [r.short_prompt for _, r in rows],
    }
    print()
    counts = ((title, len(ratios), _count(ratios)) for title, ratios in groups.items())
    print_table(("Points", "Count", f"Within {SPREAD}×"), counts)
    if chosen is None:
        print("\nFit chose a plan that was not measured.")
        return 1
    best = min(REQUEST.seconds(row.speeds) for row in real_card.ROWS)
    behind = REQUEST.seconds(chosen.speeds) / best - 1
    print(f"\nFit chooses {chosen.title}: {behind:.1%} behind the best request measured.")
    columns = zip(*((r.generation, r.prompt) for _, r in rows), strict=True)
    is_close = all(_count(list(column)) >= INSIDE * len(rows) for column in columns)
    return 0 if is_close and behind <= BEHIND else 1


if __name__ == "__main__":
    sys.exit(main())
