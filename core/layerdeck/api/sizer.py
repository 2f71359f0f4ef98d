"""`layerdeck.Sizer`, which also takes plans that a program put together by hand."""

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Effect
from layerdeck.formats.llamacpp.stored_flags import check_flags
from layerdeck.memory import sizer
from layerdeck.memory.figures import Figures
from layerdeck.plan.plan import Plan


def _typed(plan: Plan) -> Plan:
    """A program may have put flags that take memory into `passthrough`, where none is sized."""
    known = filter(None, map(flags.find, plan.passthrough))
    return check_flags(plan)[0] if any(Effect.MEMORY in f.effects for f in known) else plan


class Sizer(sizer.Sizer):
    __doc__ = sizer.Sizer.__doc__

    def size_as_fitter(self, as_fitter: bool) -> None:
        self._as_fitter = as_fitter

    def remembered(self, plan: Plan) -> Figures | None:
        return super().remembered(_typed(plan))

    def confirm(self, plan: Plan) -> Figures:
        return super().confirm(_typed(plan))
