import os
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.llamacpp.bench_flags import bench_to_server
from layerdeck.formats.targets import llama_bench
from layerdeck.hardware.machine import with_loopback_devices
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from support import exports
from support.round_trip import assert_round_trip


def read_back(plan):
    words = exports.words_from_bash(llama_bench.write(plan).text, "llama-bench")
    return read_command(["llama-bench", *words])


def test_random_plans_round_trip(sizer, tiny):
    for plan in exports.random_plans(tiny, 16, "CUDA0", "CUDA1", "RPC0"):
        assert bool(llama_bench.write(plan).losses) == (plan.settings.slots > 1)
        assert_round_trip(sizer, exports.one_sequence(plan), read_back(plan))


def test_settings_round_trip(tiny):
    changed = {"kv_offload": False, "repack": False, "op_offload": False, "pinned_host": False}
    changed |= {"context": 300, "load_mode": "mlock", "lazy_mode": "off", "threads": 3}
    assert read_back(exports.one_gpu_plan(tiny, settings=Settings(**changed))).settings == changed


@pytest.mark.parametrize("name", exports.AWKWARD_NAMES)
def test_a_path_stays_data(tiny_path, tmp_path, name):
    model = exports.model_named(tiny_path, tmp_path, name)
    assert read_back(exports.one_gpu_plan(model)).model == model.path


def test_a_comma_in_the_path_is_refused(tiny_path, tmp_path):
    with pytest.raises(InputError, match="comma"):
        llama_bench.write(exports.one_gpu_plan(exports.model_named(tiny_path, tmp_path, "a,b")))


def test_server_flags_are_losses(tiny):
    plan = exports.one_gpu_plan(tiny, passthrough=("--jinja", "--numa", "isolate"))
    exported = llama_bench.write(plan)
    assert "--numa isolate" in exported.text
    assert exported.losses == ["Left out --jinja, which llama-bench can't be given."]


def test_the_first_of_several_runs_is_read():
    line = "-ncmoe 4-9+2 -ngl 10,20 -ot a=CPU;b=CUDA0,c=CPU -ts 3/1 -ngl 5 -mmp 0 -r 3 -pg 900,100"
    found = read_command(["llama-bench", *line.split()])
    assert [str(rule) for rule in found.overrides] == ["a=CPU", "b=CUDA0", "--n-cpu-moe 4"]
    assert (found.placement["n_gpu_layers"], found.placement["tensor_split"]) == (10, (3, 1))
    assert found.settings == {"context": 1000, "load_mode": "none"}
    assert not found.passthrough


@pytest.mark.parametrize("line", ["-p many", "-nkvo 2", "model.gguf"])
def test_bad_arguments_are_refused(line):
    with pytest.raises(InputError):
        bench_to_server(line.split(), [])


def check_real_load(sizer, plan, folder, **env):
    plan = replace(plan, settings=replace(plan.settings, slots=1))
    exported = llama_bench.write(plan, open_build(folder).dialect)
    assert not exported.losses
    # The first test's context is the plan's, and compute buffers are the last in its log.
    command = ["bash", "-c", f"exec {exported.text.rstrip()} -v"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | env) as process:
        log = ""
        for line in process.stderr:
            log += line.decode(errors="replace")
            if b"compute buffer size" in line:
                break
        process.kill()
    exports.assert_log_has_planned_buffers(sizer, plan, log, ("weights", "context"))


def test_the_pinned_build_loads_the_plan_over_rpc(sizer, tiny, programs):
    machine = with_loopback_devices(exports.machine_with(), 2)
    plan = exports.split_plan(tiny, machine, cache_k="q8_0", load_mode="none")
    with closing(LoopbackServers()) as servers:
        check_real_load(sizer, servers.start(plan), programs)


def test_a_vulkan_build_loads_the_plan(sizer, trained_path, vulkan_programs):
    plan = exports.split_plan(open_file(trained_path), exports.machine_with("Vulkan0", "Vulkan1"))
    check_real_load(sizer, plan, vulkan_programs, GGML_VK_VISIBLE_DEVICES="0,0")


def test_an_old_build_loads_the_plan(sizer, trained_path, old_programs):
    settings = Settings(context=512, load_mode="none")
    plan = Plan(open_file(trained_path), exports.machine_with(), settings=settings)
    check_real_load(sizer, plan, old_programs)
