import pytest

from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.formats.targets import ik
from layerdeck.plan.edits import change_settings
from layerdeck.plan.placement import place
from layerdeck.plan.settings import Settings
from support import exports
from support.planning import planned
from support.round_trip import assert_round_trip


def read_back(plan):
    return exports.only_flags(ik.read(ik.write(plan).text))


def test_random_plans_round_trip(sizer, tiny):
    exact = 0
    for plan in exports.random_plans(tiny, 30, "CUDA0", "RPC0"):
        found = read_back(plan)
        again = apply_flags([found], tiny, plan.machine).plan
        assert place(again).devices == place(plan).devices
        if not ik.write(plan).losses and (any(plan.shares) or not plan.devices):
            assert_round_trip(sizer, plan, found)
            exact += 1
    assert exact >= 12


def test_flags_have_the_forks_meanings(tiny):
    settings = Settings(context=2048, load_mode="none", op_offload=False)
    plan = exports.one_gpu_plan(tiny, shares=(7,), settings=settings, env=(("GGML_A", "1 2"),))
    exported = ik.write(plan)
    words = exports.words_from_bash(exported.text, "llama-server")
    assert words[words.index("-ngl") + 1] == "6"
    assert {"--no-mmap", "-op", "127.0.0.1"} <= set(words)
    assert not {"--fit", "--n-cpu-moe", "--load-mode"} & set(words)
    assert not exported.losses
    found = read_back(plan)
    assert Settings(**found.settings) == settings
    assert found.env == {"GGML_A": "1 2"}


def test_flags_that_it_would_refuse_are_losses(tiny):
    plan = exports.one_gpu_plan(tiny, passthrough=("--jinja", "--no-webui"), split_mode="row")
    exported = ik.write(plan)
    assert "--jinja" in exported.text
    assert "--no-webui" not in exported.text
    assert len(exported.losses) == 2


@pytest.mark.parametrize("name", [*exports.AWKWARD_NAMES, "a,b"])
def test_a_path_stays_data(tiny_path, tmp_path, name):
    plan = exports.one_gpu_plan(exports.model_named(tiny_path, tmp_path, name))
    assert exports.words_from_bash(ik.write(plan).text, "llama-server")[1] == plan.model.path
    assert read_back(plan).model == plan.model.path


def test_a_command_is_known_by_its_program_path():
    found = exports.only_flags(ik.read("ik_llama.cpp/bin/llama-server -ngl 4 -no-fa -ctk q6_0"))
    assert found.placement["n_gpu_layers"] == 5
    assert found.settings == {"flash_attention": "off", "cache_k": "q8_0"}


@pytest.mark.parametrize(
    "text",
    [
        "llama-server -m ik_llama.cpp/a.gguf",
        "# ik_llama.cpp",
        "# ik_llama.cpp\nM=a.gguf\nllama-server -m $M",
        "# ik_llama.cpp\nmodels:\n  a:\n    cmd: llama-server",
    ],
)
def test_other_text_is_passed_over(text):
    assert ik.read(text) is None


def placed(tiny, arguments):
    found = exports.only_flags(ik.read(f"ik_llama.cpp/bin/llama-server {arguments}"))
    return apply_flags([found], tiny, exports.one_gpu_plan(tiny).machine).plan, found.repairs


@pytest.mark.parametrize("arguments", ["", "-ngl -1"])
def test_it_offloads_every_layer_unless_told_otherwise(tiny, arguments):
    assert set(placed(tiny, arguments)[0].homes) == {"CUDA0"}


def test_its_rules_count_for_nothing_without_an_offloaded_layer(tiny):
    plan, repairs = placed(tiny, "-ngl 0 -ot output=CUDA0,attn=CUDA0")
    assert set(place(plan).devices) == {"CPU"}
    assert any("ignores at -ngl 0" in repair for repair in repairs)


@pytest.mark.parametrize("layers", ["0", "1"])
def test_rules_are_never_exported_with_no_offloaded_layer(tiny, layers):
    given = parse_flags(["-ngl", layers, "-ot", "attn_q=CUDA0"])
    plan = apply_flags([given], tiny, exports.one_gpu_plan(tiny).machine).plan
    exported = ik.write(plan)
    words = exports.words_from_bash(exported.text, "llama-server")
    assert words[words.index("-ngl") + 1] == "1"
    assert any("KV cache" in loss for loss in exported.losses)
    again = apply_flags([read_back(plan)], tiny, plan.machine).plan
    assert place(again).devices == place(plan).devices


def test_a_draft_is_given_its_type(tiny, tiny_path):
    plan = change_settings(planned(tiny), draft_model=str(tiny_path), draft_max=5)
    exported = ik.write(plan)
    assert "--spec-type draft:n_max=5" in exported.text and not exported.losses


def test_its_own_flags_reach_only_its_own_command(tiny):
    plan = planned(tiny, flags="-fmoe -amb 512")
    assert "-amb 512" in ik.write(plan).text and "-fmoe" not in ik.write(plan).text
    mainline = plan_arguments(plan)
    assert "-amb" not in mainline.words and len(mainline.losses) == 2
