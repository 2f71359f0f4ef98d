"""`layerdeck.Llama`. Importing this module loads the engine into the caller's process."""

import os
from typing import Any, Self

from layerdeck.engine.native import llama
from layerdeck.library.sources import load_plan
from layerdeck.plan.plan import Plan


class Llama(llama.Llama):
    __doc__ = llama.Llama.__doc__

    @classmethod
    def from_plan(cls, plan: Plan | str | os.PathLike[str], **options: Any) -> Self:
        """Load a plan, or a plan file, with all its settings. Options are passed on, and win."""
        return super().from_plan(plan if isinstance(plan, Plan) else load_plan(plan), **options)
