"""Variables and containers hide and renumber cards, and some GPUs share the host's memory."""

import json
from types import SimpleNamespace

import pytest

from layerdeck.base.units import GIB
from layerdeck.cli import execute
from layerdeck.engine.detect import machine_of
from layerdeck.engine.process.programs import devices_in
from layerdeck.formats.importing import read_import
from layerdeck.hardware import nvml
from layerdeck.hardware.machine import described, parse_device
from layerdeck.hardware.visibility import as_seen
from layerdeck.library.sources import load_plan, open_plan
from layerdeck.plan.file import save_plan
from layerdeck.plan.remap import with_every_card
from support.planning import planned

CARDS = described(map(parse_device, ("CPU=64G", "CUDA0=24G", "CUDA1=12G", "CUDA2=8G")))
FLAGS = "-m /m/Qwen3-30B.gguf -ngl 99 -c 16384"
SERVICE = f"services:\n  chat:\n    image: llama.cpp:server-cuda\n    command: {FLAGS}\n"
RESERVED = SERVICE + "    deploy: {resources: {reservations: {devices: [{%s}]}}}\n"
SECOND_CARD_ONLY = {
    "llama-swap": f"models:\n  a:\n    env: [CUDA_VISIBLE_DEVICES=1]\n"
    f"    cmd: llama-server {FLAGS}",
    "device_ids": RESERVED % 'device_ids: ["1"]',
    "inside a container": RESERVED % 'device_ids: ["2", "1"]'
    + "    environment: [CUDA_VISIBLE_DEVICES=0]\n",
    "docker run": f"docker run --gpus '\"device=1\"' llama.cpp:server {FLAGS}",
    "runtime": f"docker run -e NVIDIA_VISIBLE_DEVICES=1 llama.cpp:server {FLAGS}",
    "shell": f"CUDA_VISIBLE_DEVICES=1 llama-server {FLAGS}",
}


@pytest.mark.parametrize(
    ("value", "gib"),
    [("1", [12]), ("2,0", [8, 24]), ("0,7", [24]), ("", []), ("-1", []), ("GPU-ab12", [8])],
)
def test_a_variable_hides_and_renumbers(value, gib):
    env = {"CUDA_VISIBLE_DEVICES": value}
    seen = as_seen(CARDS, env)
    assert [(d.name, d.capacity // GIB) for d in seen.devices] == [
        (f"CUDA{number}", size) for number, size in enumerate(gib)
    ]
    assert as_seen(seen, env) == seen and as_seen(seen, {}) == CARDS


def test_a_machine_that_lists_only_the_visible_cards_keeps_them():
    one = described(map(parse_device, ("CPU=64G", "CUDA0=12G")))
    assert as_seen(one, {"CUDA_VISIBLE_DEVICES": "1"}).devices == one.devices


@pytest.mark.parametrize("kind", SECOND_CARD_ONLY)
def test_a_model_on_the_one_visible_card_is_over_and_its_export_names_that_card(
    kind, tmp_path, capsys
):
    (tmp_path / "text").write_text(SECOND_CARD_ONLY[kind])
    devices = ["--device", "CUDA0=24G", "--device", "CUDA1=12G", "--device", "CUDA2=8G"]
    words = ["plan", "sample:Qwen3-30B", *devices, "--from", str(tmp_path / "text"), "--json"]
    assert execute([*words, "--save", str(tmp_path / "p.toml")]) == 0
    report = json.loads(capsys.readouterr().out)
    (card,) = [device for device in report["devices"] if device["kind"] == "gpu"]
    assert (report["verdict"], card["capacity"], card["fits"]) == ("over", 12 * GIB, False)
    assert (report["args"][:2], report["env"]) == (["-dev", "CUDA0"], {"CUDA_VISIBLE_DEVICES": "1"})
    saved = load_plan(tmp_path / "p.toml")
    assert saved.machine["CUDA0"].capacity == 12 * GIB
    assert with_every_card(saved).devices == ("CUDA0", "CUDA1", "CUDA2")


def test_a_count_of_cards_takes_the_first():
    (candidate,) = read_import(RESERVED % "count: 2")
    assert candidate.flags.env == {"CUDA_VISIBLE_DEVICES": "0,1"}


def test_a_stored_plan_that_used_a_hidden_card_is_moved_and_says_so(tmp_path):
    plan = planned("Qwen3-30B", "CUDA0=24G CUDA1=12G", CUDA_VISIBLE_DEVICES="1")
    save_plan(plan, tmp_path / "p.toml")
    opened, changes = open_plan(tmp_path / "p.toml")
    assert (opened.devices, opened.listed[0].capacity) == (("CUDA0",), 12 * GIB) and changes


@pytest.mark.parametrize(
    ("description", "shared"),
    [
        ("AMD Radeon Graphics (RADV GFX1151)", True),
        ("AMD Radeon 780M Graphics", True),
        ("AMD Radeon(TM) 8060S Graphics", True),
        ("Intel(R) Iris(R) Xe Graphics", True),
        ("Intel(R) Arc(TM) Graphics", True),
        ("NVIDIA GB10", True),
        ("Intel(R) Arc(TM) A770 Graphics", False),
        ("AMD Radeon RX 7600M XT", False),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", False),
        ("NVIDIA GeForce RTX 3090", False),
    ],
)
def test_a_listed_gpu_is_integrated_by_its_name(description, shared):
    machine = machine_of(devices_in(f"  Vulkan0: {description} (1024 MiB, 1024 MiB free)"))
    assert machine["Vulkan0"].shares_host_memory == shared


@pytest.mark.parametrize("device", ["Vulkan0=24G,shared", "MTL0=24G"])
def test_a_shared_pool_is_counted_once(sizer, device):
    figures = sizer.dry_run(planned("Qwen3-30B", f"CPU=16G {device}"))
    assert figures.usage[device.partition("=")[0]].has_room and not figures.usage["CPU"].has_room


@pytest.mark.parametrize(
    ("chosen", "cores"), [(None, [90, 40]), ("GPU-a", [40]), ("1,9,0", [40]), ("GPU-", [])]
)
def test_nvidias_cards_are_numbered_as_cuda_does(monkeypatch, chosen, cores):
    """Simulated: the driver's answers are given here."""
    driver = SimpleNamespace(
        NVMLError=OSError,
        nvmlDeviceGetCudaComputeCapability=lambda _: (8, 6),
        nvmlDeviceGetNumGpuCores=lambda card: card,
        nvmlDeviceGetUUID={40: "GPU-abc", 90: "GPU-def"}.get,
    )
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if chosen:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert nvml._visible([40, 90], driver) == cores
