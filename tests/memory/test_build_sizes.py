"""An external build sizes the plan itself. The pinned llama-server stands for the user's."""

import time
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from layerdeck.base.errors import CancelledError
from layerdeck.base.units import GIB, MIB
from layerdeck.engine import server_sizing
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.process.children import free_port
from layerdeck.formats.llamacpp.fit_log import FitLog, Row, Stage
from layerdeck.formats.llamacpp.load_log import LoadLog
from layerdeck.hardware.buffers import Owner
from layerdeck.memory.figures import Certainty, Verdict
from layerdeck.model.shards import open_file
from layerdeck.model.writer import encode_value
from support.builds import newer_build, scripted_build, with_unknown_architecture
from support.cardless import load
from support.companions import write_vision_projector
from support.planning import planned
from support.tiny import write_tiny_model

HOST_ONLY = "CPU=64G"
BEGINS = "I common_params_fit_impl: getting device memory data for initial parameters:"


@pytest.fixture(scope="module")
def pinned(programs):
    return open_build(programs)


def both(sizer, build, plan):
    """Our engine's estimate for the build, and the figures at the door."""
    sizer = sizer.for_build(build)
    return sizer.estimate(plan), sizer.size(plan)


def really_loaded(build, plan):
    log = LoadLog()
    runner = build.runner(plan, log.feed)
    try:
        runner.load()
    finally:
        runner.close()
    return log.buffers(plan.machine)


def on(device, part, buffers):
    return sum(getattr(buffer, part) for buffer in buffers if buffer.device == device)


def is_gone(pid_file):
    """A process that was killed may take a moment to end, and may have nobody to reap it."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid_file.read_text()))
        for _ in range(200):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.05)
        return False
    return True


def test_a_build_that_agrees_keeps_our_exact_buffers_for_a_model_without_a_file(sizer, pinned):
    ours, theirs = both(sizer, pinned, planned("Qwen3-30B", HOST_ONLY))
    assert (theirs.sized_by, theirs.verdict) == (pinned, Verdict.FITS)
    assert [replace(b, compute=0) for b in theirs.buffers] == [
        replace(b, compute=0) for b in ours.buffers
    ]
    assert theirs.usage["CPU"].compute == pytest.approx(ours.usage["CPU"].compute, abs=MIB)


def test_the_build_overrules_our_guess_about_it(sizer, older_server):
    """It looks like one that reserves all logits, but is the pinned server, which doesn't."""
    plan = planned("gpt-oss-20b", HOST_ONLY, "-ub 2048")
    ours, theirs = both(sizer, open_build(older_server), plan)
    right = sizer.dry_run(plan).usage["CPU"].used
    assert ours.usage["CPU"].used > right + GIB
    assert theirs.usage["CPU"].used == pytest.approx(right, abs=MIB)


def test_weights_that_the_build_does_not_repack_are_counted_once(sizer, programs, tmp_path):
    build = scripted_build(programs, tmp_path, 'exec "$real" "$@" --no-repack')
    ours, theirs = both(sizer, build, planned("Qwen3-30B", HOST_ONLY))
    assert theirs.usage["CPU"].mapped == theirs.usage["CPU"].weights
    assert theirs.usage["CPU"].weights == pytest.approx(ours.usage["CPU"].weights, abs=MIB)


def test_companions_keep_our_figures(sizer, pinned, tiny):
    ours, theirs = both(sizer, pinned, planned(tiny, HOST_ONLY, f"-md {tiny.path}"))
    assert any(buffer.owner is Owner.DRAFT for buffer in ours.buffers)
    assert (theirs.sized_by, theirs.companions) == (pinned, ours.companions)
    assert theirs.usage["CPU"].used == pytest.approx(ours.usage["CPU"].used, abs=MIB)


def test_a_projector_that_only_our_engine_refuses_may_suit_a_newer_build(
    sizer, pinned, tiny, tmp_path
):
    novel = {"clip.projector_type": encode_value("str", "novel")}
    projector = write_vision_projector(tmp_path / "p.gguf", "gemma3", 256, novel)
    plan = planned(tiny, HOST_ONLY, f"--mmproj {projector}")
    assert sizer.size(plan).verdict is Verdict.REFUSED
    assert both(sizer, pinned, plan)[1].verdict is Verdict.UNKNOWN
    projector.unlink()
    assert both(sizer, pinned, plan)[1].verdict is Verdict.REFUSED


def test_a_newer_build_makes_an_unknown_architecture_usable(
    sizer, programs, tiny, tiny_path, tmp_path
):
    model = open_file(with_unknown_architecture(tiny_path, tmp_path / "m"))
    build = newer_build(programs, tmp_path, tiny_path)
    ours, theirs = both(sizer, build, planned(model, HOST_ONLY))
    assert ours.refused
    assert (theirs.verdict, theirs.certainty) == (Verdict.FITS, Certainty.CONFIRMED)
    right = sizer.dry_run(planned(tiny, HOST_ONLY)).usage["CPU"].used
    assert right - MIB // 100 <= theirs.usage["CPU"].used <= right + 3 * MIB

    _, with_projector = both(sizer, build, planned(model, HOST_ONLY, "--mmproj p.gguf"))
    assert (with_projector.sized_by, with_projector.verdict) == (build, Verdict.UNKNOWN)


def test_our_refusal_is_unknown_where_the_build_cannot_be_asked(sizer, pinned, tiny_path, tmp_path):
    model = open_file(with_unknown_architecture(tiny_path, tmp_path / "new.gguf"))
    ours, theirs = both(sizer, pinned, planned(model, "CUDA7=24G"))
    assert (ours.refused, theirs.verdict) == (True, Verdict.UNKNOWN)
    assert "no CUDA7" in theirs.caveats[-1]


def test_a_file_that_only_the_build_refuses_is_refused(sizer, pinned, tmp_path):
    write_tiny_model(tmp_path / "m.gguf", texts={"tokenizer.ggml.model": "novel"})
    ours, theirs = both(sizer, pinned, planned(open_file(tmp_path / "m.gguf"), HOST_ONLY))
    assert (ours.refused, theirs.verdict) == (False, Verdict.REFUSED)
    assert "unknown tokenizer: 'novel'" in theirs.problem


@pytest.mark.parametrize(
    ("flags", "reason"), [("-ctk q3_9", "q3_9"), ("-fa off -ctv q8_0", "V cache")]
)
def test_settings_that_the_build_refuses_are_refused(
    sizer, programs, tiny, tmp_path, flags, reason
):
    build = scripted_build(programs, tmp_path, f'exec "$real" "$@" {flags}')
    _, theirs = both(sizer, build, planned(tiny, HOST_ONLY))
    assert theirs.verdict is Verdict.REFUSED
    assert reason in theirs.problem


def test_a_refused_stand_in_and_a_crash_are_never_green(sizer, programs, tiny, tmp_path):
    refusing = scripted_build(programs, tmp_path, 'exec "$real" "$@" -fa off -ctv q8_0')
    assert both(sizer, refusing, planned("gpt-oss-20b", HOST_ONLY))[1].verdict is Verdict.UNKNOWN
    (tmp_path / "other").mkdir()
    crashing = scripted_build(programs, tmp_path / "other", f"echo '{BEGINS}'; kill -SEGV $$")
    _, theirs = both(sizer, crashing, planned(tiny, HOST_ONLY))
    assert theirs.verdict is Verdict.UNKNOWN
    assert "SIGSEGV" in theirs.unsized[0]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("echo something new", "not in a form"),
        ("exit 3", "exit status 3"),
        ('exec "$real" "$@" --fit off', "not in a form"),
    ],
)
def test_a_build_that_should_have_answered_gives_unknown(
    sizer, programs, tiny, tmp_path, body, why
):
    build = scripted_build(programs, tmp_path, body)
    ours, theirs = both(sizer, build, planned(tiny, HOST_ONLY))
    assert (theirs.buffers, theirs.verdict) == (ours.buffers, Verdict.UNKNOWN)
    assert why in theirs.unsized[0]


def test_a_build_from_before_the_fitter_leaves_our_figures(sizer, programs, tiny, tmp_path):
    build = scripted_build(programs, tmp_path, "exit 3", "/--fit/d")
    _, theirs = both(sizer, build, planned(tiny, HOST_ONLY))
    assert (theirs.sized_by, theirs.verdict) == (BUILT_IN, Verdict.FITS)
    assert "too old" in theirs.caveats[-1]


def test_a_build_that_hangs_is_ended(sizer, programs, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(server_sizing, "PATIENCE_SECONDS", 2)
    build = scripted_build(programs, tmp_path, f"sleep 600 & echo $! > {tmp_path}/pid; wait")
    _, theirs = both(sizer, build, planned(tiny, HOST_ONLY))
    assert theirs.verdict is Verdict.UNKNOWN
    assert "no answer" in theirs.unsized[0]
    assert is_gone(tmp_path / "pid")


def test_cancelling_ends_the_build(sizer, programs, tiny, tmp_path):
    pid_file = tmp_path / "pid"
    body = f"trap '' TERM; echo $$ > {pid_file}.new; mv {pid_file}.new {pid_file}; sleep 600"
    build = scripted_build(programs, tmp_path, body)

    def check():
        if pid_file.exists():
            raise CancelledError("Stopped.")

    with pytest.raises(CancelledError):
        sizer.for_build(build).size(planned(tiny, HOST_ONLY), check)
    assert is_gone(pid_file)


def test_the_build_gets_no_risky_flag_and_is_asked_once(sizer, programs, tiny, tmp_path):
    calls = tmp_path / "calls"
    # The arguments are only recorded, so that a failure here can't reach any host.
    harmless = f"-m {tiny.path} -c 4096 --fit on -lv 5 --host 127.0.0.1 --port {free_port()}"
    build = scripted_build(programs, tmp_path, f'echo "$@" >> {calls}; exec "$real" {harmless}')
    risky = (
        f"--host elsewhere --log-file {tmp_path}/log --slot-save-path {tmp_path} --api-key secret "
        "-hfd some/draft --mmproj-url some-url --some-future-flag"
    )
    plan = planned(tiny, HOST_ONLY, risky)
    sizer = sizer.for_build(build)
    assert sizer.size(plan) == sizer.size(plan)
    (call,) = calls.read_text().splitlines()
    assert "--host 127.0.0.1 " in call
    assert not set(call.split()) & (set(risky.split()) - {"--host"})


def test_the_build_is_not_started_for_rpc_devices(sizer, programs, tiny, tmp_path):
    build = scripted_build(programs, tmp_path, f"touch {tmp_path}/started")
    assert "RPC" in both(sizer, build, planned(tiny, "RPC0=4G"))[1].caveats[-1]
    assert not (tmp_path / "started").exists()


def test_the_users_config_file_is_hidden_from_the_build_as_from_a_run(
    sizer, pinned, tiny, tmp_path, monkeypatch
):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text(f"log-file = {tmp_path}/log\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert both(sizer, pinned, planned(tiny, HOST_ONLY))[1].sized_by == pinned
    assert not (tmp_path / "log").exists()


def test_a_table_is_read_only_whole_and_in_the_known_form():
    table = "I common_memory_breakdown_print: | "
    lines = [
        BEGINS,
        f"{table}memory breakdown [MiB] | total free self model context compute unaccounted |",
        f"{table}  - Vulkan0 (card (256 bits)) | 2048 = 2048 + ( 604 =  447 + 96 + 61) + -604 |",
        f"{table}  - Host       |    267 =   255 +   0 +   12      |",
        f"{table}  - CPU_REPACK |     30 =    30 +   0 +    0      |",
    ]

    def read(lines):
        log = FitLog()
        for line in lines:
            log.feed(line)
        return log

    assert not read(lines).finished
    whole = read([*lines, "I projected memory use"])
    assert whole.stage is Stage.SIZED
    assert whole.rows[::2] == [
        Row("Vulkan0", 447 * MIB, 96 * MIB, 61 * MIB, "card (256 bits)", 2048 * MIB, 2048 * MIB),
        Row("CPU_REPACK", 30 * MIB, 0, 0),
    ]
    assert read([line.replace("[MiB]", "[GiB]") for line in lines]).stage is Stage.UNREADABLE
    assert read([line.replace("compute", "compute more") for line in lines]).finished


def test_build_9222_on_two_vulkan_devices(sizer, vulkan_programs, trained_path):
    flags = "-ub 1024 --no-warmup"  # Here our own compute figures are 40 and 196 MiB too large.
    devices = "Vulkan0=2G Vulkan1=2G"
    plan = planned(open_file(trained_path), devices, flags, GGML_VK_VISIBLE_DEVICES="0,0")
    build = open_build(vulkan_programs)
    _, theirs = both(sizer, build, plan)
    real = really_loaded(build, plan)
    for device in plan.devices:
        for part in ("weights", "context", "compute"):
            expected = pytest.approx(on(device, part, real), abs=MIB)
            assert getattr(theirs.usage[device], part) == expected


@pytest.mark.parametrize("flags", ["-ncmoe 4", "-cmoe --moe-cache-mib 200"])
def test_the_pinned_build_on_cuda(
    sizer, pinned, programs, cardless_cuda, trained_path, flags, tmp_path
):
    ledger = tmp_path / "ledger"
    ledger.touch()
    plan = planned(open_file(trained_path), "CUDA0=24G CUDA1=12G", flags)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GGML_BACKEND_PATH", str(cardless_cuda))
        patch.setenv("CARDLESS_MIB", "24576,12288")
        patch.setenv("CARDLESS_LOG", str(ledger))
        _, theirs = both(sizer, pinned, plan)
    assert theirs.sized_by == pinned
    assert all(int(line.split()[1]) < MIB for line in ledger.read_text().splitlines())
    for card, held in load(plan, programs, cardless_cuda).held.items():
        assert theirs.usage[card].used == pytest.approx(held, abs=4 * MIB)


def test_build_6191_cannot_size(sizer, old_programs, tiny):
    ours, theirs = both(sizer, open_build(old_programs), planned(tiny, HOST_ONLY))
    assert (theirs.buffers, theirs.sized_by) == (ours.buffers, BUILT_IN)
    assert "too old" in theirs.caveats[-1]
