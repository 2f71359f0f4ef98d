import gc
import pickle
import re
import subprocess
import sys
from contextlib import closing, contextmanager

import llama_cpp
import pytest

import layerdeck
from layerdeck.base.units import MIB
from layerdeck.engine.native.log import Log
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.llamacpp.load_log import LoadLog
from layerdeck.hardware.machine import Machine, host, with_loopback_devices
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings


@pytest.fixture(scope="module")
def plan(tiny):
    machine = with_loopback_devices(Machine(host()), 2)
    settings = Settings(
        context=8192, micro_batch=128, cache_k="q8_0", flash_attention="on", slots=2, threads=1
    )
    pins = (("blk.7.attn_q.weight", "RPC0"),)
    with closing(LoopbackServers()) as servers:
        yield servers.start(Plan(tiny, machine, machine.names, (3, 4), 4, pins, settings=settings))


@pytest.fixture
def buffers(plan):
    return [device.buffer for device in plan.listed]


@pytest.fixture
def load(plan, tiny_path):
    defaults = {
        "rpc_servers": [device.endpoint for device in plan.listed],
        "n_gpu_layers": -1,
        "n_threads": 1,
        "n_threads_batch": 1,
    }
    return lambda **options: closing(layerdeck.Llama(tiny_path, **defaults | options))


@contextmanager
def engine_log():
    lines = []
    with Log(lambda _, line: lines.append(line)).listening():
        yield lines


def overridden(lines):
    return dict(re.findall(r"tensor (\S+) .* overridden to (\S+)", "\n".join(lines)))


def measured(lines, machine):
    log = LoadLog()
    for line in lines:
        log.feed(line)
    return {buffer.name: buffer for buffer in log.buffers(machine)}


def answer(llama):
    llama.reset()
    return llama("Hello", max_tokens=6, temperature=0)["choices"][0]["text"]


def test_importing_layerdeck_leaves_the_engine_alone_and_llama_patches_nothing():
    script = """
import sys, layerdeck
assert "llama_cpp" not in sys.modules
import llama_cpp
owners = (llama_cpp, llama_cpp.llama_cpp, llama_cpp._internals, llama_cpp.Llama)
before = [dict(vars(owner)) for owner in owners]
assert issubclass(layerdeck.Llama, llama_cpp.Llama)
for owner, names in zip(owners, before):
    assert all(vars(owner)[name] is value for name, value in names.items())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_first_matching_override_wins(load, tiny, buffers):
    rules = [(r"blk\.1\.ffn_up_exps", buffers[1]), (".*ffn.*", "CPU")]
    with engine_log() as lines, load(tensor_buft_overrides=rules):
        moved = overridden(lines)
    assert moved.keys() == {name for name in tiny.by_name if "ffn" in name}
    assert moved.pop("blk.1.ffn_up_exps.weight") == buffers[1]
    assert all(buffer.startswith("CPU") for buffer in moved.values())


def test_n_cpu_moe_keeps_the_first_experts_on_the_cpu(load, tiny):
    with engine_log() as lines, load(n_cpu_moe=2):
        moved = overridden(lines)
    assert moved.keys() == {n for n in tiny.by_name if re.match(r"blk\.[01]\..*_exps", n)}
    assert {buffer[:3] for buffer in moved.values()} == {"CPU"}


@pytest.mark.parametrize("chosen", [(), (1,), (1, 0)])
def test_devices_take_all_layers_and_others_take_none(load, plan, buffers, chosen):
    devices = [buffers[index] for index in chosen]
    with engine_log() as lines, load(devices=devices):
        caches = [b.name for b in measured(lines, plan.machine).values() if b.context]
    assert sorted(caches) == sorted(devices or ["CPU"])


def test_from_plan_allocates_the_planned_buffers_and_so_does_its_pickle(plan, sizer):
    with engine_log() as lines, closing(layerdeck.Llama.from_plan(plan)) as llama:
        first, pickled = measured(lines, plan.machine), pickle.dumps(llama)
    for planned in sizer.size(plan).buffers:
        for part in ("weights", "context", "compute"):
            assert abs(getattr(first[planned.name], part) - getattr(planned, part)) <= MIB
    with engine_log() as again, closing(pickle.loads(pickled)):
        assert measured(again, plan.machine) == first
    assert overridden(again) == overridden(lines) != {}


def test_from_plan_reads_a_file_and_options_win(tiny, tmp_path):
    plan = Plan(tiny, Machine(host()), settings=Settings(context=768, micro_batch=64))
    layerdeck.save_plan(plan, tmp_path / "plan.toml")
    with closing(layerdeck.Llama.from_plan(tmp_path / "plan.toml", n_ctx=256)) as llama:
        assert (llama.n_ctx(), llama_cpp.llama_n_ubatch(llama.ctx)) == (256, 64)


def test_from_plan_needs_the_weights():
    header_only = layerdeck.open_model("sample:gpt-oss-20b")
    with pytest.raises(layerdeck.EngineError, match="not on this computer"):
        layerdeck.Llama.from_plan(Plan(header_only, Machine(host())))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_cpu_moe": -1}, "negative"),
        ({"n_gpu_layers": -2}, "negative"),
        ({"tensor_buft_overrides": [("ffn(", "CPU")]}, r"ffn\("),
        ({"tensor_buft_overrides": ["ffn=CPU"]}, "not a pair"),
        ({"tensor_buft_overrides": [("ffn", "Abacus0")]}, "Abacus0.*on offer: CPU, RPC0"),
        ({"devices": ["Abacus0"]}, "Unknown device"),
    ],
)
def test_bad_arguments_are_refused_before_loading(load, options, cause):
    with engine_log() as lines, pytest.raises(ValueError, match=cause):
        load(**options)
    assert not any("llama_model_loader" in line for line in lines)


def test_an_override_to_an_unlisted_device_is_refused(load, buffers):
    with pytest.raises(ValueError, match="not in devices"):
        load(devices=buffers[:1], tensor_buft_overrides=[("ffn", buffers[1])])


def test_two_open_models_share_nothing(load, buffers):
    with load(devices=buffers[:1], n_cpu_moe=3) as first:
        expected = answer(first)
        with engine_log() as lines, load(devices=buffers[1:]) as second:
            assert overridden(lines) == {}
            for array in ("devices", "tensor_buft_overrides"):
                assert getattr(first.model_params, array) != getattr(second.model_params, array)
            assert answer(second)
        del second
        gc.collect()
        assert answer(first) == expected
