import pytest

from layerdeck.engine.builds.choice import Computer, advise, choose_archives
from layerdeck.hardware import adapters
from layerdeck.hardware.adapters import Adapter
from layerdeck.hardware.nvml import CudaSupport

WINDOWS = "cpu-x64 cpu-arm64 cuda-12.4-x64 cuda-13.5-x64 cuda-13.5-arm64 vulkan-x64 rocm-10.0-x64"
WINDOWS += " opencl-adreno-arm64"
LINUX = "x64 arm64 cuda-12.8-x64 cuda-13.5-x64 vulkan-x64 sycl-fp16-x64 sycl-fp32-x64"
NAMES = [
    *(f"llama-b7-bin-win-{rest}.zip" for rest in WINDOWS.split()),
    *(f"llama-b7-bin-ubuntu-{rest}.tar.gz" for rest in LINUX.split()),
    *(f"llama-b7-bin-macos-{rest}.tar.gz" for rest in ("arm64", "x64")),
    *(f"cudart-llama-bin-win-cuda-{version}-x64.zip" for version in ("12.4", "13.5")),
    *(f"cudart-llama-b7-bin-ubuntu-cuda-{version}-x64.tar.gz" for version in ("12.8", "13.5")),
    "llama-b7-bin-linux-arm64-snapdragon.tar.gz",
]


def nvidia(system, driver, *cards, glibc=(2, 39)):
    cuda = CudaSupport(driver, frozenset(cards))
    return Computer(system, "x64", (Adapter("NVIDIA", "a card"),), cuda, glibc)


@pytest.mark.parametrize(
    ("computer", "wanted"),
    [
        (nvidia("win", (13, 0), (8, 6)), "win-cuda-12.4-x64.zip"),
        (nvidia("win", (13, 0), (12, 0)), "win-cuda-13.5-x64.zip"),
        (nvidia("win", (12, 9), (12, 0)), "win-cuda-12.4-x64.zip"),
        (nvidia("win", (13, 0), (6, 1), (12, 0)), "win-cuda-12.4-x64.zip"),
        (nvidia("win", (11, 8), (7, 5)), "win-vulkan-x64.zip"),
        (nvidia("ubuntu", (13, 0), (12, 0)), "ubuntu-cuda-12.8-x64.tar.gz"),
        (nvidia("ubuntu", (13, 0), (8, 6), glibc=(2, 35)), "ubuntu-vulkan-x64.tar.gz"),
        (Computer("win", "x64", (Adapter("AMD"),)), "win-vulkan-x64.zip"),
        (nvidia("win", (13, 0), (7, 5), (12, 0)), "win-cuda-12.4-x64.zip"),
        (nvidia("win", (12, 2), (8, 9)), "win-cuda-12.4-x64.zip"),
        (nvidia("ubuntu", (12, 4), (8, 6)), "ubuntu-cuda-12.8-x64.tar.gz"),
        (Computer("win", "arm64", (Adapter("Qualcomm"),)), "win-opencl-adreno-arm64.zip"),
        (Computer("ubuntu", "arm64", (Adapter("Qualcomm"),)), "linux-arm64-snapdragon.tar.gz"),
        (Computer("win", "arm64"), "win-cpu-arm64.zip"),
        (Computer("ubuntu", "x64"), "ubuntu-x64.tar.gz"),
        (Computer("macos", "arm64"), "macos-arm64.tar.gz"),
        (Computer("macos", "x64"), "macos-x64.tar.gz"),
    ],
)
def test_the_archive_suits_the_cards_and_the_driver(computer, wanted):
    programs, *runtime = choose_archives("b7", NAMES, advise(computer).backend, computer)[0].names
    assert programs == f"llama-b7-bin-{wanted}"
    assert [name.endswith(wanted) for name in runtime] == [True] * ("cuda" in wanted)


def test_cuda_without_its_runtime_is_an_incomplete_release():
    names = [name for name in NAMES if "cudart" not in name]
    assert choose_archives("b7", names, "cuda", nvidia("win", (13, 0), (8, 6))) == []


def test_linux_lists_its_cards_without_any_driver_library(tmp_path, monkeypatch):
    for card, vendor in (("card0", "0x1002"), ("card1", "0x1234")):
        (tmp_path / card / "device").mkdir(parents=True)
        (tmp_path / card / "device/vendor").write_text(f"{vendor}\n")
    (tmp_path / "card0/device/mem_info_vram_total").write_text("17163091968\n")
    monkeypatch.setattr(adapters, "_LINUX_CARDS", tmp_path)
    assert adapters._on_linux() == [Adapter("AMD", "", 17163091968)]


def test_a_toolkit_can_be_named():
    (chosen,) = choose_archives("b7", NAMES, "cuda-13.5", nvidia("win", (13, 0), (8, 6)))
    assert chosen.variant == "cuda-13.5"
