"""A data folder as it was written when the plan file had format 2, and all else format 1."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from layerdeck.base.files import data_dir
from layerdeck.base.json_store import preferences
from layerdeck.base.units import GIB, MIB
from layerdeck.engine.build import Build
from layerdeck.engine.builds import find
from layerdeck.engine.builds.installed import installed
from layerdeck.fit.levers import positions_in
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.dialect import CURRENT
from layerdeck.hardware.cores import Cores
from layerdeck.hardware.profiles import load_profile, profile_names
from layerdeck.library.local.places import user_folders
from layerdeck.library.sources import load_plan, open_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.serve.serving import usual_port
from layerdeck.speed.experts.trace import load_trace
from layerdeck.speed.records import calibration_for, results_for, store
from layerdeck.tune.tuner.journal import Journal
from layerdeck.workflows import own_computer
from layerdeck.workflows.autosave import Autosave
from layerdeck.workflows.conversation import Conversation
from layerdeck.workflows.named_plans import all_plans

# Users have files like these, so they are never edited or written again. The speeds, the trace
# and the key are made up, and the build is a stand-in that the installer put in place.
VERSION_2 = Path(__file__).parent / "data" / "version-2"
SERVER = "/opt/llama/llama-server"


@pytest.fixture(autouse=True)
def stored(private_home):
    shutil.copytree(VERSION_2, data_dir())


@pytest.fixture
def plan(stored):
    return load_plan(data_dir() / "plan.toml")


@pytest.fixture
def measured_plan(plan):
    """The plan that the benchmarks and the tuner ran."""
    settings = Settings(context=4096, threads=8)
    return Plan(plan.model, plan.machine, ("CUDA0",), (25,), 10, settings=settings)


def test_a_plan_opens_whole(plan):
    assert (plan.name, plan.model.source) == ("oss", "sample:gpt-oss-20b-MXFP4")
    assert (plan.devices, plan.shares, plan.cpu_experts) == (("CUDA0", "CUDA1"), (15, 8), 10)
    assert dict(plan.hand_pins) == {f"blk.{n}.attn_q.weight": "CUDA1" for n in (3, 4, 5)}
    assert dict(plan.fitted_pins) == {"blk.12.ffn_up_exps.weight": "CPU"}
    assert dict(plan.env) == {"GGML_CUDA_NO_PINNED": "1"}
    assert plan.machine == load_profile("My computer")
    settings = {
        **{"context": 32768, "micro_batch": 1024, "cache_k": "q8_0", "flash_attention": "on"},
        **{"slots": 2, "threads": 8, "load_mode": "none", "prompt_cache_mib": 2048},
        **{"moe_cache_mib": 1024, "moe_cache_cpu_share": 0.25, "loras": ("/models/style.gguf",)},
        **{"draft_model": "/models/draft.gguf", "speculation": ("draft-simple",), "draft_max": 4},
        **{"port": 8090, "alias": "oss", "api_key": "example-key", "temperature": 0.7, "seed": 7},
        "chat_template_kwargs": '{"reasoning_effort": "low"}',
    }
    assert {name: getattr(plan.settings, name) for name in settings} == settings
    command = " ".join(plan_arguments(plan).words)
    assert "--metrics" in command
    assert "--threads-batch 16" in command or "-tb 16" in command


def test_unsaved_and_named_plans_open_whole(plan, tiny):
    (unsaved,) = Autosave().found()
    assert load_plan(unsaved.path) == replace(plan, cpu_experts=12)
    (named,) = all_plans()
    assert (named.stem, open_plan(named, tiny)[0].context) == ("short", 512)


def test_a_profile_opens_whole():
    (name,) = profile_names()
    machine = load_profile(name)
    capacities = {device.name: device.capacity / GIB for device in machine.all}
    assert capacities == {"CPU": 64, "CUDA0": 23, "CUDA1": 12}
    assert (machine.cpu.description, machine.cpu.bandwidth) == ("DDR5-5600, 2 channels", 89.6)
    card = machine["CUDA0"]
    assert (card.description, card.bandwidth) == ("RTX 3090", 936)
    assert (card.headroom, card.overhead) == (512 * MIB, 300 * MIB)


def test_preferences_open_whole():
    preferences.set("added", 1)
    assert (preferences.get("profile", ""), own_computer.should_ask()) == ("My computer", False)
    assert (find.chosen_path(), preferences.texts("servers")) == (SERVER, [SERVER])
    assert (usual_port(), preferences.get("host_bandwidth", 0.0)) == (8088, 41.5)
    assert preferences.texts("recent") == ["sample:gpt-oss-20b-MXFP4"]
    assert user_folders() == [Path("/models")]


def test_a_conversation_opens_whole_and_goes_on(plan):
    conversation = Conversation.of(plan.model)
    earlier = [
        {"role": "user", "content": "Grüße! What is 2 + 2?"},
        {"role": "assistant", "content": "<think>Add them.</think>4"},
    ]
    assert (conversation.system, conversation.messages) == ("Be brief.", earlier)
    conversation.messages.append(question := {"role": "user", "content": "And 3 + 3?"})
    conversation.save()
    assert Conversation.of(plan.model).messages == [*earlier, question]


def test_a_trace_opens_whole(plan):
    trace = load_trace(plan.model)
    assert (trace.layers, trace.experts, trace.left_out) == (tuple(range(24)), 32, 3)
    assert np.array_equal(trace.routes, np.arange(5 * 24 * 4).reshape(5, 24, 4) % 32)


def test_the_tuners_journal_opens_whole(measured_plan):
    build = Build("9222 (3c585b3)", replace(CURRENT, path=SERVER))
    own = positions_in(measured_plan, Cores(8, 16))
    workload, trials = Journal(measured_plan, build, "generation").read(own)
    assert (workload.prompt_tokens, workload.tokens) == (512, 64)
    changes = {"layout": "cached", "cpu_share": 0.25, "micro_batch": 2048, "load_mode": "none"}
    assert [(dict(positions - own), trial[:4]) for positions, trial in trials.items()] == [
        ({}, ((30, 400), ("One.", "Two."), "", 12.5)),
        (changes | {"threads": 6, "batch_threads": 16}, (None, (), "Out of memory.", 3.0)),
    ]


def test_the_benchmark_history_opens_whole(measured_plan):
    measured, failed = results_for(measured_plan.model)
    assert (measured.prompt, measured.generation) == ((400, 5), (30, 0.5))
    assert (measured.sweep, measured.value, measured.predicted) == ("slider", 10, (0.02, 0.01))
    assert (measured.prompt_tokens, measured.tokens, measured.repeats) == (512, 64, 3)
    assert (measured.runner, measured.plan(measured_plan.model)) == (SERVER, measured_plan)
    assert (failed.error, failed.series) == ("Out of memory.", measured.series)
    with_the_reply = calibration_for(measured_plan, SERVER)
    store.set("replies", [])
    assert calibration_for(measured_plan, SERVER) != with_the_reply


def test_an_installed_build_is_found():
    (release,) = installed()
    assert (release.name, release.number, release.backend) == ("b9222-cpu", 9222, "cpu")
    assert str(release.server) in find.known_paths()
