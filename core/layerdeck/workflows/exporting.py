"""A plan as another runner takes it, with all that the user should know first."""

from dataclasses import replace
from pathlib import Path

from layerdeck.base.outputs import backup_sentence
from layerdeck.base.units import format_size
from layerdeck.engine.build import Build
from layerdeck.engine.dry_run import DryRunner
from layerdeck.formats.targets.registry import FORMATS, export_for_file, save_export
from layerdeck.formats.targets.results import Exported
from layerdeck.memory.figures import Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.file import named_after
from layerdeck.plan.plan import Plan
from layerdeck.workflows.builds import differences
from layerdeck.workflows.notes import flag_notes


def with_entry_name(plan: Plan, name: str = "", file: Path | None = None) -> Plan:
    """The plan under the name that the user gave, or else its own, or else that of its file."""
    if name.strip():
        return replace(plan, name=name.strip())
    return named_after(plan, file) if file else plan


def _with_warnings(plan: Plan, exported: Exported) -> Exported:
    warnings = [plan.model.obstacle] if plan.model.obstacle else []
    warnings += [note.text for note in flag_notes(plan)]
    return replace(exported, losses=[*warnings, *exported.losses])


def export_plan(plan: Plan, target: str, build: Build, path: Path | None = None) -> Exported:
    """With a path, the text is what that file would hold once the plan is added to it."""
    if path:
        return _with_warnings(plan, export_for_file(plan, target, build.dialect, path))
    return _with_warnings(plan, FORMATS[target].write(plan, build.dialect))


def export_to_file(plan: Plan, target: str, build: Build, path: Path) -> tuple[list[str], str]:
    """Write the file. Returns the warnings, and the sentences that say what became of it."""
    exported, backup = save_export(plan, target, build.dialect, path)
    outcome = (exported.summary, backup_sentence(backup) if backup else "")
    return _with_warnings(plan, exported).losses, " ".join(filter(None, outcome))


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
