"""The settings that make a draft work on a given build."""

from dataclasses import replace

from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.plan import speculation
from layerdeck.plan.settings import Settings

# Builds from before this flag use a draft file without being told its type, and some of them have
# a --spec-type that takes only the n-gram types.
_NEEDS_A_TYPE = "--spec-draft-backend-sampling"


def speculation_for(settings: Settings, dialect: Dialect) -> Settings:
    """Spell out what the figures assume, where the build would do something else by itself."""
    implied = speculation.with_implied_type(settings)
    is_coupled = bool(speculation.active_types(implied) & speculation.COUPLED_TYPES)
    if dialect.has(_NEEDS_A_TYPE) or (is_coupled and dialect.has("--spec-type")):
        settings = implied
    if is_coupled and not dialect.has("--load-mode"):
        # Older builds draft up to 16 tokens, and keep a copy of the recurrent state for each.
        settings = replace(settings, draft_max=speculation.draft_max(settings))
    return settings
