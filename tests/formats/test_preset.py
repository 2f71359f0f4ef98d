import json
import subprocess
import time
import urllib.request
from contextlib import closing, suppress
from dataclasses import replace

import psutil
import pytest
from tests.support.configs import AWKWARD_PATHS, plan_at, seeded_plan
from tests.support.round_trip import assert_round_trip

from layerdeck.base.errors import InputError
from layerdeck.base.units import MIB
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.process.children import child_environment, free_port
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.formats.targets import preset
from layerdeck.hardware.machine import described, parse_device, with_loopback_devices
from layerdeck.model.shards import open_file
from layerdeck.plan.settings import Settings
from support.exports import read_log


def only(text):
    (candidate,) = preset.read(text)
    return candidate.flags


@pytest.mark.parametrize("seed", range(12))
def test_round_trip(sizer, tiny, seed):
    plan = seeded_plan(tiny, seed)
    text = preset.write(plan).text
    assert "cpu-moe" not in text
    assert "fit = off" in text
    assert assert_round_trip(sizer, plan, only(text)).settings == plan.settings


@pytest.mark.parametrize("path", AWKWARD_PATHS)
def test_a_path_stays_data_or_is_refused(tiny, path):
    plan = plan_at(tiny, path, name=f"]{path}")
    if set(path) & set(";#\n"):
        with pytest.raises(InputError, match="no escape"):
            preset.write(plan)
    else:
        assert only(preset.write(plan).text).model == path


def test_losses_are_listed_and_other_flags_survive(tiny):
    kept = {"jinja": True, "temperature": 1.0, "seed": 7}
    settings = Settings(**kept, loras=("a", "b"), port=1)
    plan = plan_at(tiny, "/m.gguf", settings=settings, passthrough=("-tb", "2", "--no-warmup"))
    exported = preset.write(replace(plan, env=(("GGML_X", "1"),)))
    assert [any(w in loss for loss in exported.losses) for w in ("--lora", "--port", "GGML_X")] == [
        True
    ] * 3
    found = only(exported.text)
    assert found.settings.items() >= (kept | {"loras": ("a",)}).items()
    assert found.passthrough == ("--no-warmup", "--threads-batch", "2")


def test_rules_apply_in_the_routers_order():
    flags = only("[a]\not = attn=CUDA0\nn-cpu-moe = 2\ncpu-moe = false\n")
    assert [str(rule) for rule in flags.overrides] == ["--n-cpu-moe 2", "attn=CUDA0"]


def test_a_section_beats_shared_keys_in_any_spelling():
    text = "[*]\nc = 512\nnkvo = 1\nub = 64\n[a]\nLLAMA_ARG_CTX_SIZE = 1024\nkv-offload = on\n[b]\n"
    first, second = preset.read("\ufeff" + text.replace("\n", "\r\n"))
    assert first.flags.settings == {"context": 1024, "kv_offload": True, "micro_batch": 64}
    assert second.flags.settings == {"context": 512, "kv_offload": False, "micro_batch": 64}


def test_what_the_router_would_misread_is_reported():
    flags = only('[a]\n  model = "/m.gguf"\not = a=CPU;b=CPU\n')
    assert (flags.model, len(flags.overrides), len(flags.repairs)) == ("/m.gguf", 1, 3)


@pytest.mark.parametrize("text", ["", "llama-server -c 1", "LLAMA_ARG_CTX_SIZE=1", "[a]\nsize = 1"])
def test_other_texts_are_passed_over(text):
    assert preset.read(text) is None


def test_a_broken_line_is_named():
    with pytest.raises(InputError, match="Line 3"):
        preset.read("[a]\nc = 1\njinja\n")


def test_merging_keeps_the_rest_and_warns_of_shared_keys(tiny):
    head, tail = "; top\n[*]\nncmoe = 2\nc = 64\n\n", "\n# next\n[other]\nm = /o.gguf ; why\n"
    plan = plan_at(tiny, "/new.gguf")
    merged = preset.merge(f"{head}[moe]\nm = /old.gguf ; mine\ntemp = 1\n{tail}", plan)
    assert merged.text.startswith(head)
    assert merged.text.endswith(tail)
    assert "; mine\ntemp = 1\n" in merged.text
    assert [found.flags.model for found in preset.read(merged.text)] == ["/new.gguf", "/o.gguf"]
    assert "sets ncmoe, which" in merged.losses[0]
    assert "in place of /old.gguf" in merged.losses[1]
    assert preset.merge(merged.text, plan).text == merged.text
    assert preset.merge(head + tail, plan).text.startswith(head + tail)
    with pytest.raises(InputError, match="not a router preset"):
        preset.merge("models:\n  a: {}\n", plan)


def _load_through_router(server, ini, name, env):
    port, log = free_port(), ini.with_suffix(".log")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body = json.dumps({"model": name, "prompt": "Hi", "n_predict": 1}).encode()
    command = [server, "--models-preset", ini, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("wb") as sink:
        router = psutil.Popen(command, stdout=sink, stderr=subprocess.STDOUT, env=env)
    try:
        deadline = time.monotonic() + 60
        while router.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/health", timeout=2):
                break
            time.sleep(0.1)
        with opener.open(f"http://127.0.0.1:{port}/completion", body, timeout=180) as reply:
            assert json.load(reply)["tokens_predicted"] == 1
    finally:
        with suppress(psutil.Error):
            for process in (*router.children(recursive=True), router):
                process.kill()
        router.wait()
    return log.read_text(errors="replace")


def _check_real_load(sizer, plan, folder, tmp_path, parts, **env):
    server, ini = str(folder / "llama-server"), tmp_path / "models.ini"
    exported = preset.write(plan, open_build(server).dialect)
    assert exported.losses == []
    ini.write_text(exported.text)
    env = child_environment() | env | {"LLAMA_CACHE": str(tmp_path)}
    log = _load_through_router(server, ini, preset.read(exported.text)[0].title, env)
    real, planned = (
        {(b.name, part): getattr(b, part) for b in buffers for part in parts if getattr(b, part)}
        for buffers in (read_log(log, plan.machine), sizer.dry_run(plan).buffers)
    )
    assert real == pytest.approx(planned, abs=0.02 * MIB)


def _split_plan(path, machine):
    """A pin inside the slider's range, which an n-cpu-moe key would overrule."""
    pin = rf"blk\.1\.ffn_up_exps={machine.devices[1].buffer}"
    words = f"-ngl 20 -ts 1,1 -ot {pin} -ncmoe 12 -c 1024 -ub 64 -fa on -lm none -lv 4 --no-warmup"
    return apply_flags([parse_flags(words.split())], open_file(path), machine).plan


def test_the_pinned_router_loads_the_plan(sizer, tiny_path, programs, tmp_path):
    machine = with_loopback_devices(described([]), 2)
    with closing(LoopbackServers()) as servers:
        plan = servers.start(_split_plan(tiny_path, machine))
        _check_real_load(sizer, plan, programs, tmp_path, ("weights", "context", "compute"))


def test_a_vulkan_router_loads_the_plan(sizer, trained_path, vulkan_programs, tmp_path):
    plan = _split_plan(trained_path, described(map(parse_device, ("Vulkan0=4G", "Vulkan1=4G"))))
    parts = ("weights", "context")  # another build has other compute graphs
    _check_real_load(sizer, plan, vulkan_programs, tmp_path, parts, GGML_VK_VISIBLE_DEVICES="0,0")


def test_a_plan_file_is_no_preset():
    assert preset.read('version = 1\nmodel = "a.gguf"\nlayer_count = 4\n[machine]\n') is None
