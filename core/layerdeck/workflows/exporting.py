"""A plan as another runner takes it, with all that the user should know first."""

from pathlib import Path

from layerdeck.base.units import format_size
from layerdeck.engine.build import Build
from layerdeck.engine.dry_run import DryRunner
from layerdeck.formats.targets.registry import FORMATS, export_for_file
from layerdeck.formats.targets.results import Exported
from layerdeck.memory.figures import Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.workflows.builds import differences
from layerdeck.workflows.notes import flag_notes


def export_plan(plan: Plan, target: str, build: Build, path: Path | None = None) -> Exported:
    """With a path, the text is what that file will hold once the plan is added to it."""
    if path:
        exported = export_for_file(plan, target, build.dialect, path)
    else:
        exported = FORMATS[target].write(plan, build.dialect)
    warnings = [plan.model.obstacle] if plan.model.obstacle else []
    warnings += [note.text for note in flag_notes(plan)]
    return Exported(exported.text, [*warnings, *exported.losses])


def memory_warning(plan: Plan, target: str, build: Build, dry_runner: DryRunner) -> str:
    """What a runner takes beyond a current llama-server, and whether the plan still fits there."""
    runner = FORMATS[target]
    if not runner.reserves_all_logits and not build.reserves_all_logits:
        return ""
    usual = Sizer(dry_runner=dry_runner).best_effort(plan)
    larger = Sizer(as_fitter=True, dry_runner=dry_runner).best_effort(plan)
    changes = differences(usual, larger)
    if usual.problem or larger.problem or not changes:
        return ""
    who = runner.title if runner.reserves_all_logits else build.title
    outcome = "still fits" if larger.verdict is Verdict.FITS else "may not fit"
    if larger.verdict is Verdict.OVER:
        outcome = f"is {format_size(larger.excess)} over"
    return (
        f"{who} reserves logits for a whole micro-batch, so it takes {' and '.join(changes)} "
        f"than a current llama-server. There the plan {outcome}."
    )
