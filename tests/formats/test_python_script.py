import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.targets import python_script
from layerdeck.hardware.machine import with_loopback_devices
from layerdeck.plan.settings import Settings
from support import exports
from support.round_trip import assert_round_trip


def read_back(plan):
    return exports.only_flags(python_script.read(python_script.write(plan).text))


def run(plan, folder):
    script = folder / "script.py"
    script.write_text(python_script.write(plan).text.replace("TOKENS = 256", "TOKENS = 8"))
    return subprocess.run(
        [sys.executable, script, "Hello", "there"],
        capture_output=True,
        errors="replace",
        env=os.environ | {"OMP_WAIT_POLICY": "passive"},
    )


def test_random_plans_round_trip(sizer, tiny):
    for plan in exports.random_plans(tiny, 16, "CUDA0", "CUDA1", "RPC0"):
        assert not python_script.write(plan).losses
        assert_round_trip(sizer, plan, read_back(plan))


def test_every_setting_and_variable_is_carried(tiny):
    settings = Settings(
        *(1024, 256, 64, "q8_0", "q4_0", "on", 3, True, 5, "dio", "off"),
        *(False, True, False, False, False, 64),
    )
    found = read_back(exports.one_gpu_plan(tiny, settings=settings, env=(("GGML_A", "'$x"),)))
    assert replace(Settings(), **found.settings) == settings
    assert found.env == {"GGML_A": "'$x"}


def test_the_script_loads_the_planned_buffers_and_answers(sizer, tiny_path, tmp_path):
    model = exports.model_named(tiny_path, tmp_path, "a 'b' $c, модель")
    machine = with_loopback_devices(exports.machine_with(), 2)
    with closing(LoopbackServers()) as servers:
        plan = servers.start(exports.split_plan(model, machine, load_mode="none"))
        done = run(plan, tmp_path)
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.strip()
    exports.assert_log_has_planned_buffers(sizer, plan, done.stderr, ("weights", "context"))


def test_the_script_names_a_missing_device(tiny, tmp_path):
    plan = exports.one_gpu_plan(tiny, machine=exports.machine_with("CUDA0", "CANN7"))
    done = run(replace(plan, devices=("CANN7",)), tmp_path)
    assert done.returncode == 1
    assert "The plan needs CANN7" in done.stderr


@pytest.mark.parametrize("name", [*exports.AWKWARD_NAMES, "a,b"])
def test_a_path_stays_data(tiny_path, tmp_path, name):
    model = exports.model_named(tiny_path, tmp_path, name)
    assert read_back(exports.one_gpu_plan(model)).model == model.path


def test_calls_are_read_and_never_run(tmp_path):
    marker = tmp_path / "ran"
    first, second = python_script.read(
        "import llama_cpp\nPATH = 'a.gguf'\n"
        "a = llama_cpp.Llama(PATH, n_gpu_layers=-1, type_k=llama_cpp.GGML_TYPE_Q8_0)\n"
        f"b = Llama(model_path='b.gguf', n_cpu_moe=2, n_ctx=open({str(marker)!r}, 'w'))\n"
    )
    assert (first.title, first.flags.settings["cache_k"]) == ("a.gguf", "q8_0")
    assert second.flags.placement["n_gpu_layers"] == 0
    assert second.flags.overrides[0].cpu_experts == 2
    assert "n_ctx is computed" in second.flags.repairs[0]
    assert not marker.exists()


@pytest.mark.parametrize(
    "text", ["import llama_cpp\nLlama(", "Llama(n_ctx='x')", "LAYERDECK_PLAN = f()"]
)
def test_a_broken_script_is_refused(text):
    with pytest.raises(InputError):
        python_script.read(text)


@pytest.mark.parametrize("text", ["print(1)", "llama-server -m 'Llama(3).gguf'", '{"a": "Llama("}'])
def test_other_text_is_passed_over(text):
    assert python_script.read(text) is None
