"""The settings that make a draft work on a given build."""

from dataclasses import replace

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.plan import speculation
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings

# Builds from before this flag use a draft file without being told its type, and some of them have
# a --spec-type that takes only the n-gram types.
_NEEDS_A_TYPE = "--spec-draft-backend-sampling"
_LENGTH_FLAGS = (
    "--spec-default",
    "--spec-ngram-mod-n-max",
    "--spec-ngram-simple-size-m",
    "--spec-ngram-map-k-size-m",
    "--spec-ngram-map-k4v-size-m",
)


def speculation_for(settings: Settings, dialect: Dialect) -> Settings:
    """Spell out what the figures assume, where the build would do something else by itself."""
    implied = speculation.with_implied_type(settings)
    if dialect.has(_NEEDS_A_TYPE):
        settings = implied
    elif dialect.has("--spec-type") and speculation.state_snapshots(implied):
        settings = implied
    if speculation.state_snapshots(settings) and not dialect.has("--load-mode"):
        # Older builds draft up to 16 tokens, and keep a copy of the recurrent state for each.
        settings = replace(settings, draft_max=speculation.draft_max(settings))
    return settings


def unread_lengths(plan: Plan) -> list[str]:
    """The flags that are passed through, though they change how many tokens are drafted."""
    given = (flags.spelling(group[0]) for group in flags.group_flags(plan.passthrough))
    return [name for name in given if name in _LENGTH_FLAGS]
