"""Computers that aren't here, each simulated by what its drivers and its builds would say."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from layerdeck.base.errors import EngineError
from layerdeck.base.units import GIB, MIB
from layerdeck.cli import execute
from layerdeck.engine.build import Build
from layerdeck.engine.builds import choice
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.builds.installed import installed
from layerdeck.engine.detect import machine_of
from layerdeck.engine.process.children import child_environment, describe_exit
from layerdeck.engine.process.programs import devices_in
from layerdeck.engine.trial import remedy_for
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.hardware import adapters, catalogue, computers, cores
from layerdeck.hardware.adapters import Adapter
from layerdeck.hardware.computers import Description
from layerdeck.hardware.machine import CPU, Machine, host
from layerdeck.hardware.nvml import CudaSupport
from layerdeck.hardware.profiles import load_profile, save_profile
from layerdeck.memory.figures import Verdict
from layerdeck.memory.live import Monitor
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.plan.remap import with_machine
from layerdeck.speed.bandwidth import is_pinned
from layerdeck.speed.prediction import predict
from layerdeck.workflows import own_computer, releases
from layerdeck.workflows.notes import plan_notes
from support.builds import scripted_build, stand_in_script
from support.planning import planned, sample
from support.releases import pack

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")
LAPTOP = """ggml_vulkan: 0 = AMD Radeon(TM) Graphics (AMD driver) | uma: 1 | fp16: 1
ggml_vulkan: 1 = AMD Radeon RX 9070 XT (AMD driver) | uma: 0 | fp16: 1
  Vulkan0: AMD Radeon(TM) Graphics (32768 MiB, 31000 MiB free)
  Vulkan1: AMD Radeon RX 9070 XT (16304 MiB, 15400 MiB free)"""
PTX = "CUDA error: the provided PTX was compiled with an unsupported toolchain"


@pytest.fixture
def drivers(monkeypatch):
    listed = []
    monkeypatch.setattr(adapters, "adapters", lambda: listed)
    return listed


def listing(programs, folder, text, at_run=""):
    return scripted_build(programs, folder, stand_in_script(programs, text, at_run))


def publish(service, programs, system, processor, fails=()):
    def server(variant):
        name = "Vulkan0" if variant == "vulkan" else "CUDA0"
        at_run = f"echo '{PTX}'; exit 1" if variant in fails else ""
        script = stand_in_script(programs, f"  {name}: A card (8192 MiB, 8000 MiB free)", at_run)
        return pack({"b/llama-server": f"#!/bin/sh\n{script}".encode()})

    toolkits = ["cuda-13.5"] + ["cuda-12.4" if system == "win" else "cuda-12.8"] * (
        processor == "x64"
    )
    tail = f"bin-{system}-{{}}-{processor}.tar.gz".format
    files = {f"llama-b9-{tail(v)}": server(v) for v in (*toolkits, "vulkan")}
    files |= {f"cudart-llama-{tail(v)}": pack({"b/runtime": b"x"}) for v in toolkits}
    service.publish("b9", files)


def with_nvidia(monkeypatch, system, processor, driver, *cards):
    cuda = CudaSupport(driver, frozenset(cards))
    computer = choice.Computer(system, processor, (Adapter("NVIDIA", "A card"),), cuda, (2, 39))
    monkeypatch.setattr(releases, "this_computer", lambda: computer)


@pytest.mark.parametrize(
    ("system", "processor", "driver", "cards", "variant"),
    [
        ("ubuntu", "x64", (12, 2), [(8, 6)], "vulkan"),
        ("ubuntu", "x64", (12, 4), [(7, 5)], "vulkan"),
        ("ubuntu", "x64", (12, 4), [(6, 1)], "vulkan"),
        ("ubuntu", "x64", (12, 6), [(8, 0)], "vulkan"),
        ("ubuntu", "arm64", (13, 0), [(9, 0)], "vulkan"),
        ("win", "x64", (12, 2), [(6, 1)], "vulkan"),
        ("win", "x64", (13, 0), [(12, 0), (7, 5)], "cuda-12.4"),
    ],
)
def test_a_toolkit_that_the_driver_cannot_run_is_not_even_downloaded(
    release_service, programs, monkeypatch, system, processor, driver, cards, variant
):
    publish(release_service, programs, system, processor)
    with_nvidia(monkeypatch, system, processor, driver, *cards)
    outcome = releases.install_release(None, lambda *_: None, print)
    assert outcome.release.name == f"b9-{variant}"
    assert ("a newer NVIDIA driver" in outcome.text) == (variant == "vulkan")
    assert all(variant in path for path in release_service.requests if "-bin-" in path)


@pytest.mark.parametrize(
    ("fails", "variant"), [(["cuda-12.8"], "cuda-13.5"), (["cuda-12.8", "cuda-13.5"], "vulkan")]
)
def test_a_build_that_lists_the_card_but_cannot_compute_gives_way_to_the_next(
    release_service, programs, monkeypatch, fails, variant
):
    publish(release_service, programs, "ubuntu", "x64", fails)
    with_nvidia(monkeypatch, "ubuntu", "x64", (13, 5), (7, 5))
    text = releases.install_release(None, lambda *_: None, print).text
    assert "b9-cuda-12.8 can't compute on CUDA0" in text and "unsupported toolchain" in text
    assert [release.name for release in installed()] == [f"b9-{variant}"]


def test_another_toolkit_is_not_up_to_date(release_service, programs, monkeypatch):
    publish(release_service, programs, "ubuntu", "x64")
    with_nvidia(monkeypatch, "ubuntu", "x64", (13, 5), (8, 6))
    assert execute(["builds", "install", "cuda-13.5"]) == execute(["builds", "update"]) == 0
    assert {release.name for release in installed()} == {"b9-cuda-12.8", "b9-cuda-13.5"}


def my_computer(card="RX 9070 XT"):
    return Description(64, computers.ram_types()[0], (catalogue.look_up(card),)).machine()


def test_a_described_card_is_run_and_exported_as_the_real_one(
    programs, tmp_path, tiny_path, drivers, capfd
):
    build = listing(programs, tmp_path, LAPTOP, f'echo "$@" > {tmp_path / "started"}')
    save_profile(my_computer())
    words = [str(tiny_path), "--machine", "My computer", "--server", build.path]
    assert execute(["export", *words, "--to", "bash"]) == 0
    printed = capfd.readouterr()
    assert "-dev Vulkan1" in printed.out and "is Vulkan1 in this build" in printed.err
    assert execute(["run", *words, "--prompt", "Hi", "--max-tokens", "2", "--", "-c", "256"]) == 0
    assert "-dev Vulkan1" in (tmp_path / "started").read_text()


def test_the_window_binds_its_own_computer_when_a_build_drives_the_card(tiny, drivers):
    here, plan = machine_of(devices_in(LAPTOP)), new_plan(tiny, my_computer())
    bound = own_computer.refreshed(plan.machine, here)
    assert bound.names == ("Vulkan1",) and bound["Vulkan1"].capacity == 15400 * MIB
    for machine in (bound, here):
        assert with_machine(plan, machine).plan.devices == ("Vulkan1",)


def test_a_plan_for_a_card_is_neither_green_nor_run_on_the_integrated_gpu(
    programs, tmp_path, tiny, sizer, drivers
):
    build = listing(programs, tmp_path, LAPTOP)
    plan = new_plan(tiny, my_computer("RX 7900 XTX"))
    figures = sizer.for_build(build).size(plan)
    assert any("Vulkan0 was not found" in text for text in figures.unsized)
    with build.runner(plan) as runner, pytest.raises(EngineError, match="no memory of its own"):
        runner.load()


@pytest.mark.parametrize("is_driven", [True, False])
def test_a_carve_out_is_the_gpus_own_memory(sizer, drivers, monkeypatch, is_driven):
    name = "AMD Radeon(TM) 8060S Graphics"
    drivers.append(Adapter("AMD", name, 96 * GIB))
    memory = SimpleNamespace(total=int(31.78 * GIB), available=26 * GIB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    found = devices_in(f"  Vulkan0: {name} (114576 MiB, 108800 MiB free)") if is_driven else []
    guess = own_computer.guess(machine_of(found))
    assert (guess.ram_gib, guess.ram.usual_gib) == (128, 128)
    save_profile(guess.machine())
    machine = load_profile("My computer")
    assert machine.cpu.capacity == 32 * GIB
    plan = change_settings(new_plan(sample("gpt-oss-120b"), machine), context=32768)
    assert sizer.estimate(plan).has_room and sizer.estimate(plan).usage[CPU].shared == 0
    fitted = fit_for_build(sizer, plan, DEFAULT_GOAL).figures
    assert fitted.has_room and not fitted.plan.cpu_experts
    small = replace(machine["Vulkan0"], carve_out=8 * GIB)
    assert not sizer.estimate(replace(plan, machine=machine.with_device(small))).has_room


@pytest.mark.parametrize(
    ("text", "integrated"),
    [
        ("  Vulkan0: AMD Radeon Graphics (RADV GFX1201)", False),
        ("  Vulkan0: Intel(R) Graphics (BMG G31)", False),
        ("  Vulkan0: Intel(R) RaptorLake-S Mobile Graphics Controller", True),
        ("  Vulkan0: Intel(R) Arc(tm) Graphics (MTL)", True),
        ("  Vulkan0: Intel(R) Arc(TM) B390 GPU", True),
        ("ggml_vulkan: 0 = New (x) | uma: 1 | fp16: 1\n  Vulkan0: New", True),
        ("ggml_vulkan: 0 = x (x) | uma: 0 | fp16: 1\n  Vulkan0: Intel(R) Graphics", False),
        ("  Device 0: AMD Radeon Graphics, gfx1100 (0x1100)\n  ROCm0: AMD Radeon Graphics", False),
        ("  Device 0: AMD Radeon Graphics, gfx1151 (0x1151)\n  ROCm0: AMD Radeon Graphics", True),
    ],
)
def test_the_back_end_says_what_is_integrated_and_else_the_name(text, integrated, drivers):
    (device,) = machine_of(devices_in(f"{text} (16000 MiB, 15000 MiB free)")).devices
    assert device.integrated == integrated


def test_free_memory_is_the_lower_figure_of_the_same_card(drivers):
    drivers += [
        Adapter("NVIDIA", "NVIDIA GeForce RTX 5060", 8192 * MIB, 8100 * MIB),
        Adapter("NVIDIA", "NVIDIA GeForce RTX 3090", 24576 * MIB, 9529 * MIB),
        Adapter("AMD", "", 16304 * MIB, 4000 * MIB),
    ]
    machine = machine_of(
        devices_in(
            "  CUDA0: NVIDIA GeForce RTX 3090 (24576 MiB, 23000 MiB free)\n"
            "  CUDA1: NVIDIA GeForce RTX 5060 (8192 MiB, 7900 MiB free)\n"
            "  ROCm0: AMD Radeon RX 9070 XT (16304 MiB, 16100 MiB free)"
        )
    )
    assert [device.capacity // MIB for device in machine.devices] == [9129, 7900, 3600]


@pytest.mark.parametrize(
    ("system", "card", "has_reading", "is_sure"),
    [
        ("win32", "Vulkan0: AMD Radeon RX 9070 XT", False, False),
        ("win32", "Vulkan0: NVIDIA GeForce RTX 5080", True, True),
        ("win32", "Vulkan0: AMD Radeon(TM) Graphics", False, True),
        ("linux", "Vulkan0: Intel(R) Arc(tm) A770 Graphics (DG2)", False, False),
        ("linux", "ROCm0: AMD Radeon RX 9070 XT", False, False),
        ("linux", "ROCm0: AMD Radeon RX 9070 XT", True, True),
    ],
)
def test_a_budget_that_no_driver_confirms_is_not_green(
    tiny, sizer, drivers, monkeypatch, system, card, has_reading, is_sure
):
    monkeypatch.setattr("layerdeck.hardware.drivers.sys", SimpleNamespace(platform=system))
    if has_reading:
        drivers.append(Adapter(card.split()[1], card.partition(": ")[2], 16 * GIB, 15 * GIB))
    here = machine_of(devices_in(f"  {card} (16384 MiB, 15400 MiB free)"))
    monkeypatch.setattr(Build, "detect_machine", lambda *_: here)
    stored = replace(here, devices=tuple(replace(d, is_budget=False) for d in here.devices))
    plan = change_settings(new_plan(tiny, stored), context=256)
    figures = sizer.size(plan)
    assert figures.verdict is (Verdict.FITS if is_sure else Verdict.UNKNOWN)
    assert fit_for_build(sizer, plan, DEFAULT_GOAL).accepted
    notes = [note for note in plan_notes(figures) if "other programs" in note.text]
    assert len(notes) == (not is_sure)
    for note in notes:
        assert sizer.size(note.fix(plan)).verdict is Verdict.FITS


def test_a_run_reads_an_amd_card_and_notices_when_it_is_full(programs, tmp_path, tiny, monkeypatch):
    card = tmp_path / "card0/device"
    card.mkdir(parents=True)
    for name, value in {"vendor": "0x1002", "mem_info_vram_total": 16304 * MIB}.items():
        (card / name).write_text(f"{value}\n")
    (card / "mem_info_vram_used").write_text(str(304 * MIB))
    monkeypatch.setattr(adapters, "_LINUX_CARDS", tmp_path)
    monkeypatch.setattr("layerdeck.engine.runners.cards._SECONDS_BETWEEN_LOOKS", 0)
    build, warnings = listing(programs, tmp_path, LAPTOP), []
    with build.runner(
        change_settings(new_plan(tiny, build.runnable_machine()), context=256)
    ) as run:
        run.on_warning = warnings.append
        run.load()
        assert Monitor(run).sample().device_free["Vulkan1"] == 16000 * MIB and not any(warnings)
        (card / "mem_info_vram_used").write_text(str(16290 * MIB))
        run.status()
    assert "Vulkan1 has only 14.0 MiB left" in warnings[-1]


def test_the_one_llama_program_is_a_build(programs, tmp_path, tiny_path, capfd):
    program = tmp_path / "llama"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = serve ] || exit 9\nshift\nexec {programs}/llama-server "$@"'
    )
    program.chmod(0o755)
    words = [str(tiny_path), "--server", str(tmp_path), "--json"]
    assert execute(["run", *words, "--prompt", "Hi", "--max-tokens", "2", "--", "-c", "256"]) == 0
    assert json.loads(capfd.readouterr().out)["verdict"] == "fits"
    for target in ("bash", "cmd", "powershell", "llama-swap"):
        assert execute(["export", *words[:3], "--to", target]) == 0
        assert "serve" in capfd.readouterr().out.partition(str(program))[2][:12]


def test_iks_server_is_a_build_that_gets_its_own_flags_and_its_key(programs, tmp_path, tiny, sizer):
    help_text = "usage: llama-server\n" + "\n".join(
        f"  {line}"
        for line in ("-ngl,  --gpu-layers N", "-rtr,   --run-time-repack", "--fit", "--host HOST")
    )
    program = tmp_path / "llama-server"
    program.write_text(
        f'#!/bin/sh\n[ "$1" != --help ] || {{ echo "{help_text}"; exit; }}\nunset LLAMA_API_KEY\n'
        f'echo "$@" > {tmp_path}/started\nexec {programs}/llama-server "$@"'
    )
    program.chmod(0o755)
    build = open_build(program)
    plan = change_settings(new_plan(tiny, Machine(host())), context=256, api_key="sesame")
    assert sizer.for_build(build).size(plan).verdict is Verdict.UNKNOWN
    with build.runner(plan) as runner:
        runner.load()
        assert runner.time(4, 2).tokens == 2
    started = (tmp_path / "started").read_text()
    assert "--api-key-file" in started and "sesame" not in started and "--fit" not in started


@pytest.mark.parametrize(
    ("adapter", "title"),
    [
        (Adapter("Qualcomm", "Qualcomm(R) Adreno(TM) X1-85 GPU"), "Snapdragon X Elite"),
        (Adapter("Qualcomm", "Snapdragon SM8750"), "Snapdragon 8 Elite (Hexagon v79)"),
        (Adapter("Apple", "Apple M9 Max"), "Apple M9 Max"),
    ],
)
def test_a_computer_in_one_piece_is_recognised(drivers, adapter, title):
    drivers.append(adapter)
    (device,) = own_computer.guess(Machine(host())).machine().devices
    assert device.description.startswith(title) and device.shares_host_memory


def test_a_snapdragon_on_linux_is_found_by_its_device_tree(tmp_path, monkeypatch):
    (tmp_path / "compatible").write_bytes(b"lenovo,thinkpad-t14s\0qcom,x1e78100\0qcom,x1e80100\0")
    monkeypatch.setattr(adapters, "_DEVICE_TREE", tmp_path / "compatible")
    assert Adapter("Qualcomm", "Snapdragon X1E80100") in adapters._on_linux()


def test_a_snapdragons_archive_is_installed_with_the_way_to_its_npu(
    release_service, programs, monkeypatch, tiny
):
    script = stand_in_script(
        programs,
        "ggml-hex: Hexagon Arch version v73, DMA64 disabled\n  HTP0: Hexagon (0 MiB, 0 MiB free)",
        '[ -f "$ADSP_LIBRARY_PATH/libggml-htp-v73.so" ] || exit 1',
    )
    files = {"b/bin/llama-server": f"#!/bin/sh\n{script}".encode(), "b/lib/libggml-htp-v73.so": b""}
    release_service.publish("b9", {"llama-b9-bin-linux-arm64-snapdragon.tar.gz": pack(files)})
    computer = choice.Computer("ubuntu", "arm64", (Adapter("Qualcomm"),))
    monkeypatch.setattr(releases, "this_computer", lambda: computer)
    release = releases.install_release(None, lambda *_: None, print).release
    (npu,) = open_build(release.name).runnable_machine().devices
    assert npu.description == "Hexagon (v73)" and npu.capacity > 4 * GIB
    releases.remove_build(release.name)
    assert not release.server.parent.parent.exists()


def test_beyond_its_window_an_npu_is_slower_and_still_fits(sizer):
    figures = sizer.size(planned("Llama-3.1", "HTP0=32G CPU=32G"))
    assert figures.verdict is Verdict.FITS
    assert any("mapped anew for each token" in note.text for note in plan_notes(figures))
    assert "nobody has measured" in str(predict(figures).speed)
    assert sizer.size(planned("Llama-3.1", "HTP0=32G CPU=4G")).verdict is Verdict.OVER
    long = sizer.size(planned("Llama-3.1", "HTP0=32G CPU=32G", "-c 32768"))
    assert long.verdict is Verdict.REFUSED


@pytest.mark.parametrize(
    ("name", "context", "sessions"),
    [("Llama-3.2", 4096, 1), ("Llama-3.1", 16384, 3), ("Qwen3-30B", 16384, 1)],
)
def test_fit_chooses_the_sessions_and_the_chunks(sizer, name, context, sessions):
    start = planned(name, "HTP0=32G CPU=32G", f"-c {context}")
    figures = fit_for_build(sizer, start, DEFAULT_GOAL).figures
    plan = figures.plan
    assert figures.verdict is Verdict.FITS and len(plan.devices) == sessions
    assert ("GGML_HEXAGON_MBUF" in dict(plan.env)) == (name == "Qwen3-30B")
    assert (plan.settings.micro_batch, plan.settings.threads) == (1024, 6)
    assert fit_for_build(sizer, plan, DEFAULT_GOAL).figures.plan.shares == plan.shares


def test_efficiency_cores_are_no_part_of_the_usual_threads(tmp_path, monkeypatch):
    (tmp_path / "cpus").write_text("16-31\n")
    monkeypatch.setattr(cores, "_EFFICIENCY_CORES", tmp_path / "cpus")
    hybrid = cores.Cores(24, 32, cores._efficiency_cores.__wrapped__())
    assert hybrid.usual == 8 and cores.thread_counts(hybrid) == [4, 6, 8, 24]


def test_each_fault_of_a_ready_made_engine_has_its_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "Visual C++ Redistributable" in remedy_for("Could not find module 'llama.dll'")
    assert "Compile one for this CPU" in remedy_for(describe_exit("It", 0xC000001D, []))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path / "removed"))
    assert "CUDA_PATH" not in child_environment()


def test_a_system_that_is_too_old_is_named():
    line = "./llama-server: /lib/libc.so.6: version `GLIBC_2.38' not found (required by x)"
    assert "newer Linux" in describe_exit("It", 1, [line])
    assert choice.is_system_too_old("rocm", choice.Computer("ubuntu", "x64", glibc=(2, 35)))


def test_weights_beyond_windows_limit_are_not_priced_as_pinned(monkeypatch):
    monkeypatch.setattr("layerdeck.speed.bandwidth.sys", SimpleNamespace(platform="win32"))
    for ram, expected in ((64, True), (24, False)):
        plan = planned("Qwen3-30B", f"CUDA0=8G CPU={ram}G", "-cmoe -lm none")
        assert is_pinned(plan, plan.machine["CUDA0"]) == expected


def test_fast_ram_is_still_guessed_to_have_two_channels(drivers, monkeypatch):
    monkeypatch.setattr(own_computer, "nominal_host_bandwidth", lambda: 460)
    assert own_computer.guess(Machine(host())).ram.title == "DDR5-8000, 2 channels"


def test_a_detected_mac_has_its_chips_bandwidth(drivers):
    (gpu,) = machine_of(devices_in("  MTL0: Apple M1 Max (49152 MiB, 49000 MiB free)")).devices
    assert gpu.bandwidth == 400
