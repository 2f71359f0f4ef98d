import json
import sys
from dataclasses import replace

import pytest

from layerdeck.base.units import GIB
from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.hardware import catalogue
from layerdeck.hardware.machine import CPU, Device, Machine, host
from layerdeck.hardware.pcie import Pcie
from layerdeck.hardware.profiles import load_profile, save_profile
from layerdeck.speed import probe
from layerdeck.speed.bandwidth import GIGA, bandwidths, links
from layerdeck.speed.probed import as_probed
from support.builds import scripted_build


@pytest.fixture(autouse=True)
def small_model(monkeypatch):
    monkeypatch.setattr(probe, "_SHAPE", probe._SHAPE._replace(layers=8))


def test_the_measured_cpu_takes_the_place_of_the_assumed_one(capfd):
    assert execute(["probe", "--save", "desktop", "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    rate = report["cpu_rate"] * GIGA
    assert rate > 0 and bandwidths(BUILT_IN.runnable_machine())[CPU] == pytest.approx(rate)
    assert load_profile("desktop").cpu.bandwidth == report["devices"][0]["bandwidth"]
    described = Machine(Device(CPU, 64 * GIB, bandwidth=50))
    assert as_probed(described) == described


def test_a_profile_of_another_machine_is_not_replaced(capfd):
    other = Machine(Device(CPU, 64 * GIB), name="server")
    save_profile(other)
    assert execute(["probe", "--save", "server"]) == 2
    assert "another machine" in capfd.readouterr().err and load_profile("server") == other


@pytest.mark.skipif(sys.platform != "linux", reason="the cardless back end is built for Linux")
def test_the_links_of_a_card_are_found_through_the_real_cuda_back_end(
    programs, cardless_cuda, tmp_path
):
    """The stand-in takes as long for an upload as such a link would, or longer on a busy host."""
    settings = f"GGML_BACKEND_PATH={cardless_cuda} CARDLESS_LINKS=0.8,0.2 CARDLESS_EXPERTS=8"
    build = scripted_build(programs, tmp_path, f'{settings} exec "$real" -dev CUDA0 "$@"')
    probed = probe.Probe(build).run()
    card = probed.machine["CUDA0"]
    assert not probed.remarks and card.layer_microseconds
    assert 0 < card.mapped_link <= 0.25 < card.link <= 1
    assert links(build.runnable_machine(), "CUDA0") == (card.link * GIGA, card.mapped_link * GIGA)


@pytest.mark.parametrize(
    ("card", "slot", "link"),
    [
        ("RTX 3090", Pcie(5, 16), Pcie(4, 16)),
        ("RTX 3090", Pcie(3, 4), Pcie(3, 4)),
        ("RTX 4060", Pcie(3, 16), Pcie(3, 8)),
    ],
)
def test_a_described_card_gets_the_link_that_it_and_its_slot_allow(card, slot, link):
    machine = Machine(host(), name="mine")
    device = catalogue.look_up(card).device(machine, slot)
    save_profile(machine.with_device(replace(device, mapped_link=2.5)))
    assert links(load_profile("mine"), device.name) == (link.link * GIGA, 2.5 * GIGA)
