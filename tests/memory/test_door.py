"""The door counts the memory, files and flags of this moment, and starts from unknown."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import layerdeck
import layerdeck_gui
from layerdeck.base.errors import EngineError
from layerdeck.base.units import GIB, MIB
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.builds.find import open_build
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.limits import context_curve, lowest_slider
from layerdeck.hardware import host_memory
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import Device, Machine, Origin, host
from layerdeck.memory.checks import notes_for
from layerdeck.memory.figures import Verdict
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import change_settings, set_cpu_experts
from layerdeck.plan.remap import with_machine
from layerdeck.workflows.builds import describe_change
from support.builds import listing_build, scripted_build
from support.companions import write_lora
from support.free_memory import limit_host
from support.planning import planned, sample


def on_this_computer(plan):
    return with_machine(plan, Machine(host()))[0]


def test_only_the_door_makes_figures():
    folders = (Path(package.__file__).parent for package in (layerdeck, layerdeck_gui))
    makers = [
        path.name
        for folder in folders
        for path in folder.rglob("*.py")
        if re.search(r"(?<!class )\bFigures(\.of)?\(", path.read_text("utf-8"))
    ]
    assert makers == ["sizer.py"]


def test_an_estimate_has_no_verdict(sizer):
    assert not hasattr(sizer.dry_run(planned("Llama-3.2")), "verdict")


def test_a_plan_is_judged_by_the_host_memory_that_is_free_now(sizer, tmp_path, monkeypatch):
    limit_host(monkeypatch, tmp_path, 3 * GIB)
    plan = on_this_computer(planned("Llama-3.2"))
    assert sizer.size(plan).verdict is Verdict.FITS
    limit_host(monkeypatch, tmp_path, GIB // 2)
    figures = sizer.size(plan)
    assert (figures.verdict, figures.usage["CPU"].device.capacity) == (Verdict.OVER, GIB // 2)


def test_a_detected_card_is_read_afresh_and_one_that_is_gone_is_unknown(sizer, programs, tmp_path):
    build, cards = listing_build(programs, tmp_path)
    sizer = sizer.for_build(build)
    cards.write_text("  CUDA0: Some card (16000 MiB, 14000 MiB free)\n")
    machine = replace(build.detect_machine(), cpu=Device("CPU", 64 * GIB))
    plan = with_machine(planned("gpt-oss-20b"), machine)[0]
    assert sizer.size(plan).verdict is Verdict.FITS

    cards.write_text("  CUDA0: Some card (16000 MiB, 6000 MiB free)\n")
    figures = sizer.size(plan)
    assert (figures.verdict, figures.usage["CUDA0"].device.capacity) == (Verdict.OVER, 6000 * MIB)
    fitted = fit_for_build(sizer, plan).figures
    assert fitted.verdict is Verdict.FITS and fitted.usage["CUDA0"].used < 5000 * MIB

    cards.write_text("  CUDA0: Another card (16000 MiB, 14000 MiB free)\n")
    figures = sizer.size(plan)
    assert figures.verdict is Verdict.UNKNOWN and "not found" in figures.unsized[0]


def test_what_our_own_run_holds_is_free_for_the_next(sizer, tiny, tmp_path, monkeypatch):
    limit_host(monkeypatch, tmp_path, 64 * MIB)
    plan = on_this_computer(planned(tiny, flags="-c 131072 --load-mode none"))
    assert sizer.size(plan).verdict is Verdict.OVER
    with BUILT_IN.runner(plan) as runner:
        runner.load()
        held = sum(buffer.total for buffer in runner.buffers)
        regained = sizer.size(plan).usage["CPU"].device.capacity - 64 * MIB
        assert held / 2 < regained <= held
    assert sizer.size(plan).usage["CPU"].device.capacity == 64 * MIB


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/memory.max": 3000, "a/memory.current": 2500, "a/b/memory.max": "max"}),
        ("0::/a", {"a/memory.high": 3000, "a/memory.current": 2500, "a/memory.max": "max"}),
        (
            "3:cpu:/x\n2:memory:/a/docker",
            {"memory/a/memory.limit_in_bytes": 3000, "memory/a/memory.usage_in_bytes": 2500},
        ),
    ],
)
def test_a_cgroup_leaves_its_limit_less_what_is_not_page_cache(tmp_path, monkeypatch, own, files):
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
        (tmp_path / name).with_name("memory.stat").write_text("active_file 200\ninactive_file 30\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(host_memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", tmp_path)
    assert host_memory.available_host_memory() == 730


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_limit_on_the_process_counts():
    command = 'ulimit -d 2000000; exec "$0" -m layerdeck plan sample:Llama-3.1 --json -- -c 512'
    found = json.loads(subprocess.check_output(["sh", "-c", command, sys.executable]))
    assert found["verdict"] == "over" and found["devices"][-1]["capacity"] <= 2000000 * 1024


def test_a_containers_limit_caps_the_host(sizer):
    plan = replace(planned("gpt-oss-20b", flags="-cmoe --no-mmap"), memory_limit=2 * GIB)
    figures = sizer.size(plan)
    assert (figures.verdict, figures.usage["CPU"].device.capacity) == (Verdict.OVER, 2 * GIB)
    (note,) = [note for note in notes_for(figures) if "container" in note.text]
    assert sizer.size(note.fix(plan)).verdict is Verdict.FITS
    assert not fit_for_build(sizer, replace(plan, memory_limit=100 * MIB)).accepted


def test_a_companion_that_is_replaced_removed_or_made_is_sized_again(sizer, tmp_path):
    lora = tmp_path / "lora.gguf"
    plan = planned("Llama-3.2", "CUDA0=2500M", f"--lora {lora}")
    assert sizer.size(plan).verdict is Verdict.REFUSED
    write_lora(lora, sample("Llama-3.2"), "attn_q", rank=4)
    assert sizer.size(plan).verdict is Verdict.FITS
    write_lora(lora, sample("Llama-3.2"), "attn|ffn", rank=1024)
    assert sizer.size(plan).verdict is Verdict.OVER
    lora.unlink()
    assert sizer.size(plan).verdict is Verdict.REFUSED


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"GGUF")])
def test_a_model_that_has_changed_on_disk_is_refused(sizer, tiny_path, tmp_path, damage):
    path = Path(shutil.copy(tiny_path, tmp_path))
    plan = planned(open_file(path))
    assert sizer.size(plan).verdict is Verdict.FITS
    damage(path)
    assert sizer.size(plan).verdict is Verdict.REFUSED


def test_a_build_that_is_replaced_is_asked_again(sizer, programs, tiny, tmp_path):
    sizer = sizer.for_build(scripted_build(programs, tmp_path, 'exec "$real" "$@"'))
    plan = planned(tiny, "CPU=8G")
    assert sizer.size(plan).verdict is Verdict.FITS
    scripted_build(programs, tmp_path, "exit 3")
    assert sizer.size(plan).verdict is Verdict.UNKNOWN


def test_what_nobody_has_accounted_for_is_unknown_until_its_note_is_answered(sizer):
    plan = planned("Llama-3.2")
    assumed = plan.machine.with_device(replace(plan.machine["CUDA0"], origin=Origin.ASSUMED))
    for doubtful in (replace(plan, left_out=("-ub is computed",)), replace(plan, machine=assumed)):
        figures = sizer.size(doubtful)
        assert figures.verdict is Verdict.UNKNOWN
        (note,) = [note for note in notes_for(figures) if note.level == "warning"]
        assert sizer.size(note.fix(doubtful)).verdict is Verdict.FITS
    for flags in (("--some-new-cache-mib", "9000"), ("--lora", "by-hand.gguf")):
        figures = sizer.size(replace(plan, passthrough=flags))
        assert figures.verdict is Verdict.UNKNOWN and flags[0] in figures.unsized[0]


@pytest.mark.parametrize(
    "flags",
    [
        "--chat-template-file absent.jinja",
        "--chat-template-kwargs {broken",
        "--grammar-file absent.gbnf",
        "-c 1",
        "-b 1",
    ],
)
def test_what_stops_the_real_server_is_refused(sizer, tiny, flags):
    plan = planned(tiny, "CPU=8G", flags)
    assert sizer.size(plan).verdict is Verdict.REFUSED
    with BUILT_IN.runner(plan) as runner, pytest.raises(EngineError):
        runner.load()


@pytest.mark.parametrize("device", ["CUDA0=24G", "ROCm0=24G", "Vulkan0=24G", "MTL0=24G"])
def test_the_usual_plan_is_green(sizer, device):
    plan = planned("gpt-oss-20b", f"{device} CPU=24G", "-c 16384")
    assert sizer.size(plan).verdict is Verdict.FITS


@pytest.mark.parametrize(
    ("devices", "flags", "reason"),
    [
        ("Vulkan0=24G", "", "scratch"),
        ("MTL0=24G", "", "arrangement"),
        ("CUDA0=24G", "--rerank", "logits"),
    ],
)
def test_what_no_dry_run_shows_is_a_stated_allowance(sizer, devices, flags, reason):
    figures = sizer.size(planned("Llama-3.2", devices, flags))
    (kept,) = [buffer for buffer in figures.buffers if buffer.owner is Owner.ALLOWANCE]
    on_card = [buffer.total for buffer in figures.buffers if buffer.device == kept.device]
    assert kept.total > MIB and figures.usage[kept.device].used == sum(on_card)
    assert any(reason in note.text and "allowance" in note.text for note in notes_for(figures))


def test_an_older_build_that_cannot_be_asked_gets_room_for_its_mask(sizer, older_server):
    """A posted log of gpt-oss-20b at this context had 128 MiB more than the pinned engine needs."""
    plan = planned("gpt-oss-20b", flags="-c 131072 -cmoe")
    figures = sizer.for_build(open_build(older_server)).size(plan)
    (mask,) = [b for b in figures.buffers if b.owner is Owner.ALLOWANCE and b.device == "CUDA0"]
    assert mask.total == 128 * MIB


@pytest.mark.parametrize(("mib", "warns"), [(0, True), (400, True), (512, False), (None, False)])
def test_too_little_headroom_gets_a_warning(sizer, mib, warns):
    plan = planned("Llama-3.2")
    card = replace(plan.machine["CUDA0"], headroom=mib and mib * MIB)
    notes = notes_for(sizer.size(replace(plan, machine=plan.machine.with_device(card))))
    assert any(note.level == "warning" and "headroom" in note.text for note in notes) == warns


def test_the_context_chart_and_the_build_menu_follow_a_build_that_takes_more(
    sizer, programs, tmp_path
):
    greedy = sizer.for_build(scripted_build(programs, tmp_path, 'exec "$real" "$@" --swa-full'))
    plan = planned("gemma-3", "CPU=24G", "-c 32768")
    assert (sizer.size(plan).verdict, greedy.size(plan).verdict) == (Verdict.FITS, Verdict.OVER)
    longest = context_curve(greedy, plan).longest
    assert longest.verdict is Verdict.FITS
    one_more = change_settings(plan, context=longest.plan.context + 256)
    assert greedy.size(one_more).verdict is Verdict.OVER
    assert "no longer fits" in describe_change(plan, sizer, greedy, lambda: None)


def test_the_sliders_mark_follows_a_build_that_takes_more(sizer, programs, tmp_path):
    body = 'exec "$real" "$@" --swa-full'
    greedy = sizer.for_build(scripted_build(programs, tmp_path, body))
    plan = planned("gpt-oss-20b", "CPU=18G", "-c 131072")
    assert lowest_slider(sizer, lambda n: set_cpu_experts(plan, n), 24).verdict is Verdict.FITS
    assert lowest_slider(greedy, lambda n: set_cpu_experts(plan, n), 24) is None


@pytest.mark.parametrize("flags", ["-ctk f32 -ctv f32", "-ctk q8_0 -ctv q8_0"])
def test_the_sliders_mark_is_the_builds_own_on_cuda(
    sizer, programs, cardless_cuda, tmp_path, monkeypatch, flags
):
    monkeypatch.setenv("GGML_BACKEND_PATH", str(cardless_cuda))
    monkeypatch.setenv("CARDLESS_MIB", "24576")
    other = sizer.for_build(scripted_build(programs, tmp_path, f'exec "$real" "$@" {flags}'))
    plan = planned("gpt-oss-20b", "CUDA0=12G", "-c 65536")
    ours = lowest_slider(sizer, lambda n: set_cpu_experts(plan, n), 24).plan.cpu_experts
    mark = lowest_slider(other, lambda n: set_cpu_experts(plan, n), 24)
    assert mark.verdict is Verdict.FITS and mark.plan.cpu_experts != ours
    assert other.size(set_cpu_experts(plan, mark.plan.cpu_experts - 1)).verdict is Verdict.OVER
