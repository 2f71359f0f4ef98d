import json

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.targets import llamasharp
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from support import exports
from support.round_trip import assert_round_trip


def read_back(plan):
    return exports.only_flags(llamasharp.read(llamasharp.write(plan).text))


def test_random_plans_round_trip_unless_the_order_is_lost(sizer, tiny):
    plans = exports.random_plans(tiny, 20, "CUDA0", "CUDA1")
    kept = [plan for plan in plans if not llamasharp.write(plan).losses]
    assert kept == [plan for plan in plans if plan.devices != ("CUDA1", "CUDA0")]
    assert len(kept) >= 10
    for plan in kept:
        assert_round_trip(sizer, plan, read_back(plan))


def test_enums_are_numbers(tiny):
    plan = exports.one_gpu_plan(tiny, settings=Settings(cache_k="q8_0", cache_v="q4_0"))
    config = json.loads(llamasharp.write(plan).text)
    assert (config["TypeK"], config["TypeV"], config["SplitMode"]) == (8, 2, 1)
    assert config["ContextSize"] == tiny.trained_context


def test_rpc_and_variables_are_losses(tiny):
    machine = exports.machine_with("RPC0")
    plan = Plan(tiny, machine, ("RPC0",), (4,), env=(("A", "1"),))
    devices, variables = llamasharp.write(plan).losses
    assert "no device list" in devices
    assert "A=1" in variables


@pytest.mark.parametrize("name", [*exports.AWKWARD_NAMES, "a,b"])
def test_a_path_stays_data(tiny_path, tmp_path, name):
    model = exports.model_named(tiny_path, tmp_path, name)
    assert read_back(exports.one_gpu_plan(model)).model == model.path


def test_its_own_defaults_apply_and_a_pattern_may_hold_a_comma():
    rules = [{"Pattern": r"blk\.\d{1,2}\.ffn", "BufferType": "CPU"}]
    found = exports.read_json(llamasharp, ModelPath="m.gguf", TensorBufferOverrides=rules)
    assert (found.placement["n_gpu_layers"], found.settings["batch"]) == (20, 512)
    assert found.overrides[0].pattern == rules[0]["Pattern"]


@pytest.mark.parametrize(
    "values", [{"TypeK": 999}, {"SplitMode": 9}, {"TensorBufferOverrides": [1]}, {"SeqMax": "x"}]
)
def test_a_bad_value_is_refused_by_its_key(values):
    with pytest.raises(InputError, match=next(iter(values))):
        exports.read_json(llamasharp, ModelPath="m.gguf", **values)


def test_other_json_is_passed_over():
    assert llamasharp.read('{"gpulayers": 3}') is None
