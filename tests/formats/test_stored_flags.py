"""Flags and variables in a plan file get the checks of an import. Format 1 kept them unread."""

import json
from dataclasses import replace

import pytest

import layerdeck
from layerdeck.cli import execute
from layerdeck.library.sources import load_plan, open_plan
from layerdeck.plan.file import save_plan
from layerdeck.plan.placement import place

FORMAT_1 = """version = 1
model = "sample:gpt-oss-20b"
cpu_experts = 8
flags = {flags}

[[homes]]
device = "CUDA0"
slots = 25

[[fitted_pins]]
device = "CPU"
layers = "9"
tensors = ["ffn_up_exps.weight"]

[[pins]]
device = "CPU"
layers = "12"
tensors = ["ffn_down_exps.weight"]

[settings]
context = 4096

[env]
{env}

[[machine.devices]]
name = "CPU"
memory = "64 GiB"

[[machine.devices]]
name = "CUDA0"
memory = "12 GiB"
"""


@pytest.fixture
def stored(tmp_path):
    def write(flags="", env=""):
        path = tmp_path / "plan.toml"
        path.write_text(FORMAT_1.format(flags=json.dumps(flags.split()), env=env))
        return path

    return write


@pytest.fixture
def printed(capsys):
    def run(*words):
        assert execute(list(map(str, words))) == 0
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "env", "typed"),
    [("-c 131072", "", "-c 131072"), ("", 'LLAMA_ARG_UBATCH = "4096"', "-ub 4096")],
)
def test_what_is_exported_is_sized(stored, printed, flags, env, typed):
    by_file = json.loads(printed("plan", stored(flags, env), "--json").out)
    by_flag = json.loads(printed("plan", stored(), "--json", "--", *typed.split()).out)
    plain = json.loads(printed("plan", stored(), "--json").out)
    assert (by_file["args"], by_file["buffers"]) == (by_flag["args"], by_flag["buffers"])
    assert by_file["buffers"] != plain["buffers"]


def test_a_format_1_plan_keeps_every_flag_through_the_migration(stored, printed, tmp_path):
    flags = "--jinja --temp 0.7 --port 8080 --api-key k --metrics --foo 1 --top-k $K -ngld 3"
    plan = load_plan(stored(flags, 'MKL_NUM_THREADS = "4"'))
    assert (plan.settings.port, plan.settings.draft_gpu_layers) == (8080, 3)
    save_plan(plan, tmp_path / "again.toml")
    assert "version = 3" in (tmp_path / "again.toml").read_text()
    assert load_plan(tmp_path / "again.toml") == plan
    exported = printed("export", tmp_path / "again.toml", "--to", "bash")
    for part in ("--jinja", "--temp 0.7", "--port 8080", "--api-key k", "--metrics", "--foo 1"):
        assert part in exported.out
    assert "--top-k has no valid value" in exported.err and "MKL_NUM_THREADS=4" in exported.out
    assert "--foo is unknown to Layerdeck" in exported.err


def test_a_rule_among_the_flags_adds_to_the_plans_own(stored):
    before, after = load_plan(stored()), load_plan(stored(r"-ot blk\.20\.attn_q\.=CPU"))
    moved = [
        tensor.name
        for tensor, old, new in zip(
            before.model.tensors, place(before).devices, place(after).devices, strict=True
        )
        if old != new
    ]
    assert moved == ["blk.20.attn_q.bias", "blk.20.attn_q.weight"]


@pytest.mark.parametrize("flags", ["-c lots", "-dev CUDA7", "-ot (=CPU", "-m other.gguf"])
def test_a_flag_that_cannot_be_used_is_named_and_the_plan_opens(stored, flags):
    plan, remarks = open_plan(stored(f"{flags} --metrics"))
    assert plan == replace(load_plan(stored()), passthrough=("--metrics",), left_out=plan.left_out)
    assert "left out" in remarks[0].lower()
    assert bool(plan.left_out) == flags.startswith(("-c", "-dev", "-ot"))


def test_a_variable_that_loads_code_is_exported_only_on_trust_and_is_never_lost(stored, printed):
    path = stored(env='LD_PRELOAD = "/tmp/x.so"')
    exported = printed("export", path, "--to", "bash")
    assert "LD_PRELOAD" not in exported.out and "LD_PRELOAD" in exported.err
    save_plan(load_plan(path), path)
    assert "LD_PRELOAD=/tmp/x.so" in printed("export", path, "--to", "bash", "--trust").out


@pytest.mark.parametrize("flags", ["-ngl 20", "-sm layer", "-dev CUDA0"])
def test_a_placement_flag_leaves_fits_pins_with_fit(stored, printed, tmp_path, flags):
    before = load_plan(stored())
    printed("plan", stored(), "--save", tmp_path / "new.toml", "--", *flags.split())
    after = load_plan(tmp_path / "new.toml")
    assert (after.fitted_pins, after.hand_pins) == (before.fitted_pins, before.hand_pins)


def test_an_address_is_kept_if_typed_and_dropped_if_imported(stored, printed, tmp_path):
    script = tmp_path / "run.sh"
    script.write_text("llama-server -ngl 99 --host 0.0.0.0")
    export = ("export", stored(), "--to", "bash")
    assert "0.0.0.0" not in printed(*export, "--from", script).out
    for more in (("--from", script, "--trust"), ("--", "--host", "0.0.0.0")):
        exported = printed(*export, *more)
        assert "--host 0.0.0.0" in exported.out and "127.0.0.1" not in exported.out
        assert "--host opens the network" in exported.err


def test_a_memory_flag_that_a_program_passes_through_is_never_green(stored):
    plan = replace(load_plan(stored()), passthrough=("-c", "65536"))
    with layerdeck.Sizer() as sizer:
        assert any("-c" in text for text in sizer.confirm(plan).unsized)
