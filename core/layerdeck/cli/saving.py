"""The --save option, which the commands that end in a plan share."""

from pathlib import Path

import click

from layerdeck.base.outputs import backup_sentence, replaceable_content
from layerdeck.cli.options import FILE_NAME
from layerdeck.library.local.saved_plans import save_and_record
from layerdeck.memory.notes import Note
from layerdeck.plan.plan import Plan


def _refuse_early(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
    """A search or a benchmark shouldn't run for minutes towards a file that it can't have."""
    if name and not context.resilient_parsing:
        replaceable_content(Path(name))
    return name


save_option = click.option(
    "--save",
    type=FILE_NAME,
    metavar="PLAN",
    callback=_refuse_early,
    help="Write the plan to a .toml file.",
)


def save_with_notes(plan: Plan, name: str) -> list[Note]:
    backup = save_and_record(plan, name)
    return [Note("info", backup_sentence(backup))] if backup else []
