"""The types of speculation, and which of them a plan's settings come to.

Mirrors speculative.cpp: common_speculative_types_from_*, common_speculative_n_max
"""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from layerdeck.base.errors import InputError
from layerdeck.model.model import Model
from layerdeck.model.shards import open_remembered
from layerdeck.plan.settings import Settings

NONE = "none"
SIMPLE = "draft-simple"
MTP = "draft-mtp"
EAGLE3 = "draft-eagle3"
DFLASH = "draft-dflash"
# These draft a whole block of tokens in one pass. The first runs the files of all four.
BLOCK_TYPES = frozenset({DFLASH, "draft-dflash2", "draft-dspark", "draft-lilicorr"})
# These read the model's hidden states, and roll its recurrent state back after a wrong guess.
COUPLED_TYPES = BLOCK_TYPES | {MTP, EAGLE3}
DRAFT_TYPES = COUPLED_TYPES | {SIMPLE}
DEFAULT_DRAFT_MAX = 3
# The most tokens that each n-gram type drafts, by the pinned server's defaults.
_NGRAM_LENGTHS = {
    "ngram-simple": 48,
    "ngram-map-k": 48,
    "ngram-map-k4v": 48,
    "ngram-mod": 64,
    "ngram-cache": 8,
}
KNOWN_TYPES = frozenset({NONE, *DRAFT_TYPES, *_NGRAM_LENGTHS})
_TYPE_BY_WORD = {
    "mtp": MTP,
    "eagle3": EAGLE3,
    **{name.removeprefix("draft-"): DFLASH for name in BLOCK_TYPES},
}


def active_types(settings: Settings) -> frozenset[str]:
    """The server reads a list that holds "none" as that alone."""
    named = frozenset() if NONE in settings.speculation else frozenset(settings.speculation)
    return named | {"ngram-mod"} if settings.default_speculation else named


def draft_max(settings: Settings) -> int:
    return DEFAULT_DRAFT_MAX if settings.draft_max is None else settings.draft_max


def longest_draft(settings: Settings) -> int:
    """The most tokens that the model has to check at once for one slot, beside its own."""
    lengths = _NGRAM_LENGTHS | dict.fromkeys(DRAFT_TYPES, draft_max(settings))
    chosen = {
        "ngram-simple": settings.ngram_simple_max,
        "ngram-map-k": settings.ngram_map_max,
        "ngram-map-k4v": settings.ngram_map4_max,
        "ngram-mod": settings.ngram_mod_max,
    }
    lengths |= {name: max(length, 0) for name, length in chosen.items() if length is not None}
    return max((lengths.get(name, 0) for name in active_types(settings)), default=0)


def state_snapshots(settings: Settings) -> int:
    """The further copies of its recurrent state that the model keeps for each slot."""
    return draft_max(settings) if active_types(settings) & COUPLED_TYPES else 0


def without_modes(settings: Settings) -> Settings:
    """The settings of a context that only generates text, with one output for each slot."""
    return replace(
        settings,
        speculation=(),
        default_speculation=False,
        embedding=False,
        reranking=False,
        pooling="",
    )


def type_of(draft: Model) -> str:
    """The type of speculation that a draft file is made for."""
    if draft.architecture == "dflash":
        return DFLASH
    if draft.architecture == "eagle3":
        return EAGLE3
    predicts = f"blk.{draft.layer_count - 1}.nextn.eh_proj.weight" in draft.by_name
    return MTP if predicts or draft.architecture == "gemma4-assistant" else SIMPLE


def _type_by_name(path: str) -> str:
    """A draft that is on another computer is known only by its name."""
    words = re.split(r"[^a-z0-9]+", PureWindowsPath(path).name.lower())
    return next((_TYPE_BY_WORD[word] for word in words if word in _TYPE_BY_WORD), SIMPLE)


def with_implied_type(settings: Settings) -> Settings:
    """Add the draft file's own type, where the settings name no type that would use the file."""
    if not settings.draft_model or settings.draft_hub:
        return settings
    if NONE in settings.speculation or active_types(settings) - _NGRAM_LENGTHS.keys():
        return settings
    try:
        implied = type_of(open_remembered(settings.draft_model))
    except InputError:
        implied = _type_by_name(settings.draft_model)
    return replace(settings, speculation=(*settings.speculation, implied))
