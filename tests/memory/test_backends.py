"""Each back end's description, through the engine's dry run."""

import pytest

from layerdeck.cli.report import tensor_devices
from layerdeck.memory.instant import instant_estimate
from layerdeck.plan.placement import place
from support.planning import by_name, planned

# Device, its weights' buffer, its pinned buffer, whether it stages CPU weights for prompts.
BACKENDS = [
    ("CUDA0", "CUDA0", "CUDA_Host", True),
    ("ROCm0", "ROCm0", "ROCm_Host", True),
    ("MUSA0", "MUSA0", "MUSA_Host", True),
    ("Vulkan0", "Vulkan0", "Vulkan_Host", True),
    ("MTL0", "MTL0", "CPU", True),
    ("SYCL0", "SYCL0", "SYCL_Host", True),
    ("GPUOpenCL", "OpenCL", "CPU", False),
    ("WebGPU0", "WebGPU0", "CPU", False),
    ("RPC0", "RPC0[127.0.0.1:50052]", "CPU", False),
    ("HTP0", "HTP0", "HTP0-HOST", False),
    ("CANN0", "CANN0", "CANN_Host", True),
    ("OPENVINO0", "OPENVINO0", "CPU", False),
]


def weights(figures):
    return {buffer.name: buffer.weights for buffer in figures.buffers if buffer.weights}


@pytest.mark.parametrize(("device", "buffer", "pinned", "offloads"), BACKENDS)
def test_buffer_names_and_op_offload(sizer, device, buffer, pinned, offloads):
    plan = planned("Llama-3.2", f"{device}=24G", "-ngl 10 --no-mmap --no-repack")
    assert set(weights(sizer.dry_run(plan))) | {"CPU"} == {buffer, pinned, "CPU"}
    idle = sizer.dry_run(planned("Llama-3.2", f"{device}=24G", "-ngl 0 --no-repack"))
    if not plan.listed[0].backend.reads_host:
        assert bool(idle.usage[device].compute) == offloads


@pytest.mark.parametrize("device", [row[0] for row in BACKENDS])
@pytest.mark.parametrize(
    ("model", "flags"), [("gpt-oss-20b", "-ncmoe 5"), ("Llama-3.1", "-ngl 20 --no-mmap")]
)
def test_instant_weights_equal_confirmed_ones(sizer, device, model, flags):
    plan = planned(model, f"{device}=24G", flags)
    confirmed = sizer.dry_run(plan)
    assert weights(instant_estimate(plan, confirmed)) == weights(confirmed)
    assert list(tensor_devices(confirmed).values()) == list(place(plan).devices)


def test_a_type_that_the_device_cannot_run_falls_to_the_cpu(sizer):
    figures = sizer.dry_run(planned("Llama-3.1", "CANN0=24G"))
    assert tensor_devices(figures)["blk.3.ffn_up.weight"] == "CPU"


def test_no_op_offload_leaves_an_idle_card_empty(sizer):
    figures = sizer.dry_run(planned("Llama-3.2", flags="-ngl 0 --no-op-offload"))
    assert figures.usage["CUDA0"].used == 0


@pytest.mark.parametrize(("prefix", "pipelines"), [("CUDA", True), ("CANN", False)])
def test_pipelining_takes_copies_until_a_rule_switches_it_off(sizer, prefix, pipelines):
    devices = f"{prefix}0=24G {prefix}1=24G"
    free, ruled = (
        sizer.dry_run(planned("Llama-3.2", devices, flags)).usage["CPU"].compute
        for flags in ("", "-ot nothing=CPU")
    )
    assert (free > ruled) == pipelines


def test_mapped_weights_carry_the_real_loads_names(sizer):
    assert set(weights(sizer.dry_run(planned("Llama-3.2")))) == {"CUDA0", "CPU_Mapped"}
    assert "MTL0_Mapped" in by_name(sizer.dry_run(planned("Llama-3.2", "MTL0=24G")))


@pytest.mark.parametrize("device", ["MTL0", "HTP0", "GPUOpenCL", "CUDA0"])
def test_shared_memory_counts_once_against_the_host(sizer, device):
    figures = sizer.dry_run(planned("Llama-3.1", f"{device}=24G"))
    separate = figures.usage[device].used if device == "CUDA0" else 0
    assert figures.usage["CPU"].used == sum(b.total for b in figures.buffers) - separate
