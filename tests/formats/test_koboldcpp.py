import json

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.targets import koboldcpp
from layerdeck.plan.settings import Settings
from support import exports
from support.round_trip import assert_round_trip


def read_back(plan):
    return exports.only_flags(koboldcpp.read(koboldcpp.write(plan).text))


def test_random_plans_round_trip(sizer, tiny):
    for plan in exports.random_plans(tiny, 16, "Vulkan0", "Vulkan1"):
        assert bool(koboldcpp.write(plan).losses) == (plan.settings.slots > 1)
        assert_round_trip(sizer, exports.one_sequence(plan), read_back(plan))


def test_the_plan_is_pinned_and_on_loopback(tiny):
    exported = koboldcpp.write(exports.one_gpu_plan(tiny))
    wanted = {"host": "127.0.0.1", "autofit": False, "gpulayers": 9, "moecpu": 3, "usemmap": True}
    assert json.loads(exported.text).items() >= wanted.items()
    assert not exported.losses


def test_losses_name_what_changed(tiny):
    settings = Settings(context=5000, micro_batch=300, cache_k="q8_0", repack=False)
    exported = koboldcpp.write(exports.one_gpu_plan(tiny, settings=settings, env=(("A", "1"),)))
    assert json.loads(exported.text)["contextsize"] == 4096
    for word, loss in zip(
        ("5000", "300", "V as f16", "repack", "A=1"), exported.losses, strict=True
    ):
        assert word in loss


@pytest.mark.parametrize("name", [*exports.AWKWARD_NAMES, "a,b"])
def test_a_path_stays_data(tiny_path, tmp_path, name):
    model = exports.model_named(tiny_path, tmp_path, name)
    assert read_back(exports.one_gpu_plan(model)).model == model.path


def test_rpc_servers_are_written_and_npus_are_losses(tiny):
    plan = exports.split_plan(tiny, exports.machine_with("RPC0", "CANN0"))
    exported = koboldcpp.write(plan)
    (npu,) = exported.losses
    assert "CANN0" in npu
    assert exports.only_flags(koboldcpp.read(exported.text)).rpc == (plan.machine["RPC0"].endpoint,)


def test_newer_keys_and_quoted_numbers_are_read():
    flags = exports.read_json(koboldcpp, gpulayers="25", parallelrequests=3)
    assert (flags.placement["n_gpu_layers"], flags.settings["slots"]) == (25, 3)


def test_old_keys_are_read():
    old = {"usecublas": ["normal", "1"], "blasbatchsize": 256, "flashattention": False}
    found = exports.read_json(koboldcpp, model=["m.gguf"], gpulayers=7, quantkv=1, **old)
    assert (found.model, found.placement["devices"]) == ("m.gguf", ("CUDA1",))
    wanted = {"micro_batch": 256, "cache_k": "q8_0", "cache_v": "f16", "load_mode": "none"}
    assert found.settings.items() >= wanted.items()


def test_autofit_erases_the_rules():
    found = exports.read_json(koboldcpp, autofit=True, moecpu=4, overridetensors="exps=CPU")
    assert not found.overrides
    assert "autofit" in found.repairs[0]


@pytest.mark.parametrize(
    "text", ['{"gpulayers": 3', '{"gpulayers": [1]}', '{"moecpu": 1, "tensor_split": ["x"]}']
)
def test_a_broken_file_is_refused(text):
    with pytest.raises(InputError):
        koboldcpp.read(text)


@pytest.mark.parametrize("text", ["", "llama-server -m a", '{"ModelPath": "a"}', '["-m", "a"]'])
def test_other_text_is_passed_over(text):
    assert koboldcpp.read(text) is None
