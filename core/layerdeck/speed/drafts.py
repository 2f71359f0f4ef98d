"""What speculation does to a token's time. It is a guess, since acceptance follows the text."""

from typing import NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.model.roles import Role
from layerdeck.model.shards import open_remembered
from layerdeck.plan import speculation
from layerdeck.plan.plan import Plan

_ACCEPTANCE = 0.7  # of each drafted token, in mixed use
_OTHER_EXPERTS = 0.75  # the share of a drafted token's experts that no token before it has read


class Drafting(NamedTuple):
    """One pass through the model that checks a draft."""

    tokens: float = 1.0  # that it yields
    expert_reads: float = 1.0  # against those of a single token
    draft_bytes: float = 0.0  # that were read to make the draft


def _bytes_for_a_drafted_token(plan: Plan) -> float:
    model = plan.model
    if plan.settings.draft_model:
        try:
            draft = open_remembered(plan.settings.draft_model)
        except InputError:
            return 0.0
        return draft.nbytes * draft.active_parameters / max(draft.parameters, 1)
    blocks = (tensor for layer in model.layers[model.trunk_layer_count :] for tensor in layer)
    output = sum(tensor.nbytes for tensor in model.tensors if tensor.role is Role.OUTPUT)
    return output + sum(t.nbytes * (model.active_share if t.is_expert else 1) for t in blocks)


def drafting(plan: Plan) -> Drafting:
    """N-gram speculation gains only where a reply repeats its context, so it counts as none."""
    if not speculation.active_types(plan.resolved) & speculation.DRAFT_TYPES:
        return Drafting()
    length = min(speculation.draft_max(plan.settings), 64)
    tokens = (1 - _ACCEPTANCE ** (length + 1)) / (1 - _ACCEPTANCE)
    reads = min(1 + length * _OTHER_EXPERTS, 1 / max(plan.model.active_share, 1e-6))
    return Drafting(tokens, reads, length * _bytes_for_a_drafted_token(plan))
