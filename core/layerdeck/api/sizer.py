"""`layerdeck.Sizer`."""

from layerdeck.memory import sizer
from layerdeck.memory.figures import Figures
from layerdeck.plan.plan import Plan


class Sizer(sizer.Sizer):
    __doc__ = sizer.Sizer.__doc__

    def confirm(self, plan: Plan) -> Figures:
        """As `size`, but raises InputError or EngineError if the engine can't size the model."""
        self.dry_run(plan)
        return self.size(plan)
