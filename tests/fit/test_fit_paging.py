import pytest

from layerdeck.base.units import GIB
from layerdeck.fit.goals import fit
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.estimate import token_time


def start(host, cards=(6,), **settings):
    devices = tuple(Device(f"CUDA{n}", size * GIB) for n, size in enumerate(cards))
    machine = Machine(Device(CPU, int(host * GIB), headroom=0, bandwidth=80), devices)
    settings = Settings(**{"context": 8192} | settings)
    return new_plan(open_sample("gpt-oss-20b-MXFP4"), machine, settings)


@pytest.mark.parametrize("cards", [(6,), (4, 3)])
def test_paging_keeps_the_cards_within_budget_and_says_what_comes_from_disk(sizer, cards):
    fitted = fit(sizer, start(4, cards), allow_paging=True)
    figures, host = fitted.figures, fitted.figures.usage[CPU]
    assert (fitted.accepted, figures.has_room, fitted.shortfall) == (True, False, "")
    assert 0 < fitted.paged == host.used - 4 * GIB <= host.mapped
    projection = max(t.nbytes for t in figures.plan.model.tensors if t.is_expert)
    assert all(0 <= figures.usage[name].spare < projection for name in figures.plan.machine.names)
    assert token_time(figures.plan, paged=fitted.paged).total > token_time(figures.plan).total


def test_the_nearest_miss_is_the_placement_that_more_memory_would_get(sizer):
    missed, roomy = fit(sizer, start(4)), fit(sizer, start(64)).figures.plan
    assert (missed.accepted, missed.paged, missed.paging_would_fit) == (False, 0, True)
    assert "host memory is" in missed.shortfall
    assert "CUDA0" not in missed.shortfall
    assert missed.figures.plan.homes == roomy.homes
    assert token_time(missed.figures.plan).total <= 1.01 * token_time(roomy).total


def test_a_plan_that_fits_in_memory_does_not_page(sizer):
    fitted = fit(sizer, start(64), allow_paging=True)
    assert (fitted.figures.has_room, fitted.paged) == (True, 0)


@pytest.mark.parametrize("mode", ["none", "mmap+mlock"])
def test_copied_or_locked_weights_cannot_page(sizer, mode):
    fitted = fit(sizer, start(4, load_mode=mode), allow_paging=True)
    assert (fitted.accepted, fitted.paging_would_fit) == (False, False)
    assert [way.plan.settings.load_mode for way in fitted.ways_out] == ["mmap"]


def test_repacked_weights_do_not_count_as_paged(sizer):
    fitted = fit(sizer, start(3, cards=()), allow_paging=True)
    assert 0 < fitted.paged <= fitted.figures.usage[CPU].mapped
    said = any("repacking off" in change for change in fitted.changes)
    assert said != fitted.figures.plan.settings.repack


def test_a_cache_cannot_page(sizer):
    fitted = fit(sizer, start(1, cards=(), context=131072), allow_paging=True)
    assert (fitted.accepted, fitted.paging_would_fit) == (False, False)


def test_the_prompt_goal_pages_too(sizer):
    fitted = fit(sizer, start(4), "prompt", allow_paging=True)
    assert fitted.paged > 0
    assert fitted.figures.usage["CUDA0"].has_room
    assert fitted.figures.plan.settings.micro_batch > 512
