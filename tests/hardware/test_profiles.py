"""Profiles, the catalogue and NVML."""

import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.files import data_dir
from layerdeck.base.units import GIB
from layerdeck.hardware import catalogue, nvml
from layerdeck.hardware.machine import Device, described, parse_device
from layerdeck.hardware.profiles import delete_profile, load_profile, profile_names, save_profile

DEVICES = (
    Device("CPU", 64 * GIB, bandwidth=80.5),
    Device("Vulkan0", 7 * GIB + 1, 'A "card"', headroom=0, overhead=5, integrated=True),
    Device("HTP0:1", 3 * GIB),
)


def saved(machine):
    assert save_profile(machine) is None
    [path] = (data_dir() / "profiles").iterdir()
    return path


@pytest.mark.parametrize("name", ["Desk", "2 x 3090 / v1.5", "../büro", ".hidden"])
def test_a_profile_comes_back_as_saved(name):
    machine = described(DEVICES, name)
    path = saved(machine)
    assert profile_names() == [name]
    assert load_profile(name.upper()) == load_profile(str(path)) == machine
    delete_profile(name)
    with pytest.raises(InputError, match="no machine profile"):
        load_profile(name)


def test_names_that_differ_in_case_are_one_profile():
    save_profile(described(DEVICES, "Desk"))
    save_profile(described(DEVICES[:1], "desk"))
    assert len(profile_names()) == 1
    assert load_profile("Desk").devices == ()
    delete_profile("DESK")
    assert profile_names() == []


def test_a_profile_copied_in_by_hand_loads():
    path = saved(described(DEVICES, "Desk"))
    path.rename(path.with_name("büro, 2.toml"))
    assert load_profile("büro, 2").devices == DEVICES[1:]


def test_a_profile_that_was_edited_by_hand_is_backed_up():
    path = saved(described(DEVICES, "Desk"))
    path.write_text(edited := path.read_text() + "# the second card is on loan\n")
    assert save_profile(described(DEVICES[:1], "Desk")).read_text() == edited
    assert profile_names() == ["Desk"]


def test_a_profile_needs_a_name():
    with pytest.raises(InputError, match="needs a name"):
        save_profile(replace(described(DEVICES), name=" "))


@pytest.mark.parametrize(
    ("description", "title"),
    [
        ("NVIDIA GeForce RTX 3090 Ti", "RTX 3090 Ti"),
        ("NVIDIA GeForce RTX 3090", "RTX 3090"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti SUPER"),
        ("NVIDIA GeForce RTX 3050 Ti", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "RTX 4090 Laptop"),
        ("NVIDIA GeForce RTX 5090 Laptop GPU", None),
        ("llvmpipe (LLVM 15.0.6, 256 bits)", None),
    ],
)
def test_a_drivers_name_finds_its_card_and_no_other(description, title):
    entry = catalogue.look_up(description)
    assert (entry and entry.title) == title


def test_every_card_can_be_added_and_found():
    machine = described(DEVICES)
    for entry in catalogue.entries():
        device = entry.device(machine)
        assert device.name not in machine.names
        assert device.capacity + device.overhead == int(entry.gib * GIB)
        assert catalogue.look_up(entry.title, int(entry.gib * GIB)).gib == entry.gib


@pytest.mark.parametrize("text", ["CUDA0", "TPU0=1G", "CUDA0=much"])
def test_a_bad_device_is_refused(text):
    with pytest.raises(InputError):
        parse_device(text)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="an NVIDIA driver is installed")
def test_no_driver_means_no_cards():
    assert nvml.cards() == []
    assert nvml.cuda_support() is None


@pytest.mark.parametrize("count", [0, 2])
def test_the_driver_is_shut_down_after_each_question(monkeypatch, count):
    """Simulated: the driver's answers are given here."""
    calls = []
    driver = SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: calls.append("init"),
        nvmlShutdown=lambda: calls.append("shutdown"),
        nvmlDeviceGetCount=lambda: count,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetName=str,
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(free=1, total=2),
        nvmlDeviceGetCudaComputeCapability=lambda card: (8, card),
        nvmlSystemGetCudaDriverVersion=lambda: 12040,
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert nvml.cards() == [("0", 1, 2), ("1", 1, 2)][:count]
    assert nvml.cuda_support() == (((12, 4), {(8, 0), (8, 1)}) if count else None)
    assert calls == ["init", "shutdown"] * 2
