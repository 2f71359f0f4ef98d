"""The drafts that llama-server can't use. It would stop, or go on without speculation.

Mirrors speculative.cpp: common_speculative_are_compatible, common_speculative_init
"""

from layerdeck.base.errors import InputError, RefusedError
from layerdeck.engine.dry_run import DryRunner
from layerdeck.model.model import Model
from layerdeck.plan import speculation
from layerdeck.plan.plan import Plan

_MOST_EXTRA_TOKENS = 128  # Models of one family pad their vocabularies differently.


def _check_type(draft: Model, types: frozenset[str]) -> None:
    if speculation.MTP in types and not draft.has_next_token_blocks:
        raise InputError(f"{draft.name} has no next-token layers, which {speculation.MTP} needs.")
    own_type = speculation.type_of(draft)
    if own_type == speculation.DFLASH:
        suitable = speculation.BLOCK_TYPES
    elif own_type == speculation.EAGLE3:
        suitable = frozenset({speculation.EAGLE3})
    else:
        suitable = frozenset({speculation.SIMPLE, speculation.MTP})
    if unsuitable := sorted(types - suitable):
        raise RefusedError(f"{draft.name} is a draft of type {own_type}, not {unsuitable[0]}.")


def _output_width(model: Model) -> int:
    return model.number("embedding_length_out") or model.number("embedding_length")


def _check_width(model: Model, draft: Model, types: frozenset[str]) -> None:
    given = model.number("embedding_length")
    if speculation.MTP in types:
        given, read = _output_width(model), _output_width(draft)
    else:
        read = draft.number("target_hidden_size") or draft.number("embedding_length")
    if read != given:
        raise InputError(
            f"{draft.name} was made for another model: it reads hidden states of {read:,} values, "
            f"and those of {model.name} have {given:,}."
        )


def _vocabulary_difference(model: Model, draft: Model, dry_runner: DryRunner) -> str:
    if abs(model.vocabulary_size - draft.vocabulary_size) > _MOST_EXTRA_TOKENS:
        return f"it has {draft.vocabulary_size:,} tokens, not {model.vocabulary_size:,}"
    if model.files:
        return str(dry_runner.ask("vocabulary_difference", model.files[0], draft.files[0]))
    # Of a model that is not on this computer, only the header is known.
    kinds = {each.metadata.get("tokenizer.ggml.model") for each in (model, draft)}
    return "its tokenizer is of another kind" if len(kinds) > 1 else ""


def check_draft(plan: Plan, draft: Model, dry_runner: DryRunner) -> None:
    if draft.obstacle:
        raise RefusedError(draft.obstacle)
    model, settings = plan.model, plan.resolved
    types = speculation.active_types(settings) & speculation.DRAFT_TYPES
    _check_type(draft, types)
    if types & speculation.COUPLED_TYPES:
        _check_width(model, draft, types)
    if speculation.SIMPLE in types and (reason := _vocabulary_difference(model, draft, dry_runner)):
        raise InputError(f"{draft.name} has another vocabulary than {model.name}: {reason}.")
