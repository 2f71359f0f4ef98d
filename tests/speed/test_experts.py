import json
import re
from collections import Counter

import numpy as np
import pytest

from layerdeck.base.errors import InputError
from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.hardware.machine import Machine, host, with_loopback_devices
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import change_settings, move, new_plan, set_cpu_experts
from layerdeck.plan.groups import of_tensors
from layerdeck.plan.settings import Settings
from layerdeck.speed.experts import replay as replaying
from layerdeck.speed.experts.policy import Lookups, Replayer, Tally, _use_counts
from layerdeck.speed.experts.pools import cacheable_bytes, expert_weights, pools_of
from layerdeck.speed.experts.server_trace import read_server_trace, trace_from_server
from layerdeck.speed.experts.trace import Trace, length_before_loop, load_trace, save_trace
from layerdeck.workflows.experts import Recording, curve
from layerdeck.workflows.notes import plan_notes
from support.simulated import poor_start

PROMPT = "Explain how a refrigerator works."
_LOGGED = re.compile(r"ubatch +(\S+) 8: hits = (\d+), misses = (\d+) \((\d+) on the CPU\)")


def cached_plan(model, held, cpu_share):
    machine = with_loopback_devices(Machine(host()), 1)
    plan = new_plan(
        model, machine, Settings(context=512, repack=False, moe_cache_cpu_share=cpu_share)
    )
    plan = set_cpu_experts(plan, model.layer_count)
    return change_settings(plan, moe_cache_mib=round(cacheable_bytes(plan) * held / 2**20))


def run_with_trace(plan, path, tokens, monkeypatch):
    """The engine's own counts, by the size of the batch. It logs them as it shuts down."""
    monkeypatch.setenv("LLAMA_MOE_CACHE_TRACE", str(path))
    lines = []
    with BUILT_IN.runner(plan, lines.append) as runner:
        runner.load()
        runner.chat([{"role": "user", "content": PROMPT}], tokens)
    log = "\n".join(lines)
    (pool,) = pools_of(plan)
    assert re.search(rf"\b{pool.expert_slots} slots", log)
    return {size: Tally(*map(int, counts)) for size, *counts in _LOGGED.findall(log)}


def lookups_in(read):
    """Each batch is one token. The last layer sees fewer of them, so each has its own clock."""
    keys, clocks, seen = [], [], Counter()
    for layer, (experts,) in read.batches:
        keys.append([layer * read.experts + expert for expert in experts])
        clocks += [seen[layer]] * len(experts)
        seen[layer] += 1
    flat, ends = np.ravel(keys), np.cumsum([len(row) for row in keys])
    return Lookups(read.experts, flat, ends, _use_counts(flat, np.array(clocks)))


@pytest.mark.parametrize("cpu_share", [0.0, 0.6])
@pytest.mark.parametrize("held", [0.2, 0.35, 0.6])
@pytest.mark.parametrize("which", ["tiny_path", "trained_path"])
def test_a_replay_gives_the_engines_own_counts(
    request, which, held, cpu_share, tmp_path, monkeypatch
):
    plan = cached_plan(open_file(request.getfixturevalue(which)), held, cpu_share)
    logged = run_with_trace(
        change_settings(plan, micro_batch=1), tmp_path / "trace", 64, monkeypatch
    )
    read = read_server_trace(tmp_path / "trace")
    replayer = Replayer(lookups_in(read))
    assert replayer.run(pools_of(plan)[0].expert_slots, cpu_share) == tuple(
        map(sum, zip(*logged.values(), strict=True))
    )
    assert trace_from_server(tmp_path / "trace", plan.model).layers == pools_of(plan)[0].layers
    if which == "trained_path":
        logged = run_with_trace(plan, tmp_path / "replies", 64, monkeypatch)
        ours = Recording(plan, [PROMPT], 64).run(lambda _: None)
        (point,) = curve(plan, ours, [plan.settings.moe_cache_mib])
        hits, misses, _ = logged["<="]
        print(f"logged {hits / (hits + misses):.4f}, recorded {point.use.hits:.4f}")
        assert point.use.hits == pytest.approx(hits / (hits + misses), abs=0.03)


def random_trace(model, tokens=60):
    layers, rng = tuple(expert_weights(model)), np.random.default_rng(0)
    routes = rng.random((tokens, len(layers), model.expert_count)).argsort()[:, :, :2]
    return Trace(layers, model.expert_count, routes.astype(np.uint16))


def test_other_processes_replay_as_this_one_does(tiny, monkeypatch):
    plan, trace = cached_plan(tiny, 0.3, 0.5), random_trace(tiny)
    here = curve(plan, trace, [0, 3, 5, 8])
    monkeypatch.setattr(replaying, "_WORTH_A_PROCESS", 0)
    assert curve(plan, trace, [0, 3, 5, 8]) == here
    assert here[0].use is None and 0 < here[1].use.hits < here[3].use.hits < 1


def test_the_command_records_keeps_no_text_and_reuses_the_trace(tiny_path, tiny, tmp_path, capfd):
    words = ["experts", str(tiny_path), "--cache-mib", "3,8", "--json"]
    assert execute([*words, "--prompt", "my private words", "--max-tokens", "12"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert [(len(counts), sum(counts)) for counts in report["layers"]] == [(8, 12 * 2)] * 8
    assert 0 < report["caches"][0]["hit_rate"] < report["caches"][1]["hit_rate"] <= 1
    (kept,) = tmp_path.rglob("*.npz")
    with np.load(kept) as stored:
        assert sorted(stored) == ["facts", "layers", "routes"]
    assert execute(words) == 0
    assert json.loads(capfd.readouterr().out) == report


def test_without_weights_there_is_a_range_that_says_so(capfd):
    assert execute(["experts", "sample:Qwen3-30B", "--cache-mib", "4096"]) == 0
    assert re.search(r"\d+%–\d+% hits \(a range, with no trace\)", capfd.readouterr().out)
    assert execute(["experts", "sample:Llama-3.2"]) == 2


def test_output_is_cut_where_it_begins_to_loop():
    assert length_before_loop(list(range(200))) == 200
    assert length_before_loop([*range(50), *[1, 2, 3] * 40]) == 53
    assert length_before_loop([*range(50), *range(10), *range(60, 100)]) == 100


@pytest.mark.parametrize("data", [b"", b"GGUF", b"MCT1\1\0", b"MCT1" + b"\xff" * 64])
def test_a_bad_trace_is_named(tiny, tmp_path, data):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(InputError, match="bad is"):
        trace_from_server(tmp_path / "bad", tiny)
    save_trace(tiny, random_trace(tiny))
    next(tmp_path.rglob("*.npz")).write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        load_trace(tiny)


def test_a_pin_that_takes_a_layer_out_of_the_cache_is_warned_of(sizer):
    plan = change_settings(poor_start(), moe_cache_mib=2048)
    pinned = move(plan, of_tensors([plan.model.by_name["blk.3.ffn_up_exps.weight"]]), "CUDA0").plan
    (note,) = [n for n in plan_notes(sizer.dry_run(pinned)) if "out of the expert cache" in n.text]
    assert "1 layer (3)" in note.text and note.fix(pinned) == plan
