import pytest

from layerdeck.hardware.machine import described, parse_device
from layerdeck.model.samples import open_sample
from layerdeck.plan.plan import Plan


@pytest.fixture(scope="session")
def machine():
    return described(map(parse_device, ["CPU=128G", "CUDA0=24G", "CUDA1=12G", "HTP0=3G"]))


@pytest.fixture(scope="session")
def moe():
    """48 layers, so 49 stages."""
    return open_sample("Qwen3-30B")


@pytest.fixture
def one_gpu(moe, machine):
    return Plan(moe, machine, ("CUDA0",), (49,))


@pytest.fixture
def two_gpus(moe, machine):
    return Plan(moe, machine, ("CUDA0", "CUDA1"), (30, 19))
