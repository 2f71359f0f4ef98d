"""Override rules that the user types, after -- or in the Rules tab."""

from collections.abc import Sequence
from dataclasses import replace

from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.parse import Flags, parse_flags, parse_rules
from layerdeck.hardware.machine import CPU
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.rules import inspect_rules
from layerdeck.plan.spec import Override


def read_rules(text: str, repairs: list[str]) -> list[Override]:
    """Each line holds rules, or a flag that stands for some."""
    rules: list[Override] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("-"):
            flag, _, value = line.partition(" ")
            rules += parse_flags([flag, value.strip(" '\"")] if value else [flag]).overrides
        else:
            rules += parse_rules(line, repairs)
    return rules


def pin_typed_rules(plan: Plan, rules: Sequence[Override]) -> Plan:
    """Fit must respect every typed rule, even one that the slider or a home would explain."""
    pins = {
        plan.model.tensors[index].name: plan.machine[report.rule.buffer].name
        for report in inspect_rules(rules, plan.model)
        if report.rule.cpu_experts is None
        for index in report.won
        if not plan.model.tensors[index].unused
    }
    return replace(plan, pins=pairs(pins), fitted_pins=())


def apply_rules(plan: Plan, rules: Sequence[Override]) -> Plan:
    """The plan with these rules in place of its own. A device that they name comes into use."""
    named = filter(None, (plan.machine.find(rule.buffer) for rule in rules))
    added = dict.fromkeys((d.name for d in named if d.name not in (CPU, *plan.devices)), 0)
    base = replace(plan, devices=(*plan.devices, *added), shares=(*plan.shares, *added.values()))
    applied = apply_flags([Flags({"overrides": tuple(rules)})], plan.model, plan.machine, base)
    return pin_typed_rules(applied.plan, applied.spec.overrides)
