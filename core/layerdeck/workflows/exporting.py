"""A plan as another runner takes it, with all that the user should know first."""

from pathlib import Path

from layerdeck.engine.build import Build
from layerdeck.formats.targets.registry import FORMATS, export_for_file
from layerdeck.formats.targets.results import Exported
from layerdeck.plan.plan import Plan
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
