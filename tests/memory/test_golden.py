"""Our figures equal those that the pinned programs gave on the real CUDA back end."""

import tomllib

import pytest
import tomlkit

import regenerate_golden
from layerdeck.base.units import MIB
from layerdeck.base.version import PINNED_VERSION
from layerdeck.memory.sizer import Sizer
from support import golden


def test_the_figures_are_of_the_pinned_engine():
    measured_on = tomllib.loads(golden.PATH.read_text("utf-8"))["engine"]
    assert measured_on == PINNED_VERSION, "run tools/regenerate_golden.py"


@pytest.mark.parametrize("case", golden.cases("fitter"), ids=str)
def test_compute_equals_the_fitters(sizer, tmp_path, case):
    plan = golden.plan_of(case, tmp_path)
    usage = Sizer(as_fitter=True, dry_runner=sizer.dry_runner).dry_run(plan).usage
    assert [usage[card].compute // MIB for card in plan.machine.names] == case.cards


@pytest.mark.parametrize("case", golden.cases("server"), ids=str)
def test_each_card_holds_what_the_server_does(sizer, tmp_path, case):
    plan = golden.plan_of(case, tmp_path)
    figures = sizer.size(plan)
    cards = (figures.usage[name] for name in plan.machine.names)
    ours = [(card.used - card.allowance) / MIB for card in cards]
    assert ours == pytest.approx(case.cards, abs=case.within)
    assert golden.companions_on_host(figures.companions) == pytest.approx(case.host, abs=0.02)
    assert not figures.problem and not figures.unsized


def test_regenerating_mends_stale_figures(programs, cardless_cuda, tmp_path):
    whole = tomllib.loads(golden.PATH.read_text("utf-8"))
    fitter, server = whole["fitter"][-1], next(t for t in whole["server"] if "host" in t)
    stale = {
        "engine": "0.1.0",
        "fitter": [fitter | {"cards": [0] * len(fitter["cards"])}],
        "server": [server | {"cards": [0] * len(server["cards"]), "host": 0}],
    }
    path = tmp_path / "golden.toml"
    path.write_text(tomlkit.dumps(stale))
    regenerate_golden.regenerate(path, programs, cardless_cuda)
    expected = {"engine": PINNED_VERSION, "fitter": [fitter], "server": [server]}
    assert tomllib.loads(path.read_text()) == expected
