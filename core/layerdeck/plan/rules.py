"""The rule inspector: what each override really takes, and the mistakes that people make."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from layerdeck.base.units import format_ranges, plural
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import Role
from layerdeck.plan.resolve import rule_matches
from layerdeck.plan.spec import Override

_LIST_IN_BRACKETS = re.compile(r"(?<!\\)\[([0-9]+(?:[|,][0-9]+)+)\]")
_RANGE_IN_BRACKETS = re.compile(r"(?<!\\)\[([0-9]{1,3})-([1-9][0-9])\]")
_OPEN_NUMBER = re.compile(r"blk\\?\.([0-9]+)(?:$|\.[*+])")


@dataclass(frozen=True)
class RuleReport:
    rule: Override
    won: frozenset[int]  # tensor indices
    lost: frozenset[int]  # matched, but taken by an earlier rule
    mistakes: tuple[str, ...]


def _spelling_mistakes(pattern: str, matched: list[Tensor]) -> Iterator[str]:
    layers = {tensor.layer for tensor in matched if tensor.layer is not None}
    if (listed := _LIST_IN_BRACKETS.search(pattern)) and re.search("[0-9]{2}", listed[1]):
        yield (
            f"{listed[0]} is a set of single characters, not a list, and the rule matches "
            f"{plural(len(layers), 'layer')}; write ({listed[1].replace(',', '|')})."
        )
    if (span := _RANGE_IN_BRACKETS.search(pattern)) and int(span[1]) < int(span[2]):
        yield f"{span[0]} is a set of single digits, not the layers {span[1]} to {span[2]}."
    if (number := _OPEN_NUMBER.search(pattern)) and "|" not in pattern and len(layers) > 1:
        yield f"Layer {number[1]} has no end, so it takes {format_ranges(layers)}; add \\. to it."
    if pattern != pattern.lstrip():
        yield "Its leading space is part of the pattern; remove the space after the comma."


def _overreach(rule: Override, won: list[Tensor]) -> Iterator[str]:
    pattern, roles = rule.pattern, {tensor.role for tensor in won}
    # On a card, what every token uses is in the right place.
    offloads_experts = rule.buffer.upper().startswith("CPU") and any(t.is_expert for t in won)
    if offloads_experts and Role.ATTENTION not in roles:
        if Role.SHARED_EXPERTS in roles and "sh" not in pattern:
            yield "It also takes the shared experts, which every token uses; write exps."
        if Role.ROUTER in roles and "inp" not in pattern:
            yield "It also takes the router, which every token uses; write ffn_.*_exps."
    takes_attention = any(tensor.stem.startswith("attn_output") for tensor in won)
    if takes_attention and "output" in pattern and "attn" not in pattern:
        yield "It also takes attn_output.weight in the layers; write ^output\\.weight$."


def inspect_rules(rules: Sequence[Override], model: Model) -> list[RuleReport]:
    winner: dict[int, Override] = {}
    layers_matched: dict[Override, int] = {}
    reports = []
    for rule, matches in zip(rules, rule_matches(rules, model), strict=True):
        lost = frozenset(index for index in matches if index in winner)
        won = [model.tensors[index] for index in matches if index not in lost]
        mistakes: list[str] = []
        if not rule.flag:
            mistakes += _spelling_mistakes(rule.pattern, [model.tensors[n] for n in matches])
            mistakes += _overreach(rule, won)
        rivals = [winner[index] for index in sorted(lost) if winner[index].buffer != rule.buffer]
        if not matches:
            mistakes.append("It matches nothing, yet still switches pipelining off.")
        elif rivals and (not won or _layer_count(model, matches) < layers_matched[rivals[0]]):
            # A broad rule after a narrow one is the idiom; the mistake is the other way round.
            share = plural(len(rivals), "tensor") if won else "all its tensors"
            mistakes.append(
                f"It loses {share} to the earlier {rivals[0]}: the first match wins, so put a "
                "catch-all last."
            )
        layers_matched[rule] = _layer_count(model, matches)
        winner |= dict.fromkeys((tensor.index for tensor in won), rule)
        reports.append(RuleReport(rule, frozenset(t.index for t in won), lost, tuple(mistakes)))
    return reports


def _layer_count(model: Model, indices: Iterable[int]) -> int:
    return len({model.tensors[index].layer for index in indices})


def rule_remarks(rules: Sequence[Override], model: Model) -> list[str]:
    return [
        f"The rule {str(report.rule)[:100]}: {mistake[0].lower()}{mistake[1:]}"
        for report in inspect_rules(rules, model)
        for mistake in report.mistakes
    ]
