from dataclasses import replace

import pytest

from layerdeck.base.units import GIB
from layerdeck.fit.balance import can_balance, slide
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.instant import instant_estimate
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import new_plan


def on_cards(*gib):
    cards = tuple(Device(f"CUDA{n}", size * GIB) for n, size in enumerate(gib))
    return new_plan(open_sample("gpt-oss-120b-MXFP4"), Machine(Device(CPU, 128 * GIB), cards))


def fullest(plan):
    usage = instant_estimate(plan).usage
    return max(usage[d.name].used / (d.capacity - d.reserve) for d in plan.listed)


@pytest.mark.parametrize("value", [0, 10, 20, 30, 36])
def test_no_other_split_leaves_the_fullest_card_less_full(value):
    moved = slide(on_cards(24, 12), value)
    assert moved.cpu_experts == value
    splits = ((n, moved.stage_count - n) for n in range(1, moved.stage_count))
    assert fullest(moved) <= 1.001 * min(fullest(replace(moved, shares=s)) for s in splits)


def test_three_cards_fit_where_the_plain_slider_overflows_the_last():
    plan = on_cards(24, 12, 8)
    assert fullest(slide(plan, 18)) < 1 < fullest(slide(plan, 18, balance=False))
    assert slide(plan, 18, balance=False).shares == plan.shares


def test_one_card_has_nothing_to_balance():
    assert not can_balance(on_cards(24))
    assert slide(on_cards(24), 5).shares == on_cards(24).shares


def test_the_slider_keeps_hand_pins_and_drops_those_of_fit():
    hand, fitted = ("blk.1.attn_q.weight", CPU), ("blk.9.ffn_up_exps.weight", CPU)
    plan = replace(on_cards(24, 12), pins=(hand, fitted), fitted_pins=(fitted,))
    assert slide(plan, 4).pins == (hand,)
