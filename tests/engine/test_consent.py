"""What reaches a run, and what is kept from shared text and logs."""

import json
import socket
import urllib.error
import urllib.request

import psutil
import pytest

from layerdeck.cli import execute
from layerdeck.engine.builds.find import open_build
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.consent import for_a_run, risky_flags
from layerdeck.formats.llamacpp.dialect import CURRENT
from layerdeck.formats.llamacpp.flags import Effect
from layerdeck.formats.llamacpp.secrets import Censor
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.plan.file import save_plan
from layerdeck.workflows.sharing import for_sharing
from support.planning import planned

HELLO = [{"role": "user", "content": "Hello"}]
CODE = "0123456789abcdef0123456789abcdef01234567"
SECRETS = f"--api-key sesame --connect --connect-code {CODE} --some-token opensesame"
RISKY = [
    name
    for flag in flags.TABLE
    if flag.effects & {Effect.NETWORK, Effect.FILES} and not (flag.places or flag.other_model)
    for name in flag.names
]


def test_the_table_marks_the_flags_that_a_deny_list_missed():
    assert {"--connect", "--connect-code", "--path", "-lcd", "--host", "--tools"} <= set(RISKY)


def test_a_risky_flag_is_in_a_runs_command_only_if_agreed(tiny):
    for name in RISKY:
        flag = flags.find(name)
        plan = planned(tiny, "", " ".join([name, *["value"] * flag.values, "--metrics"]))
        refused = server_arguments(for_a_run(plan, ()).plan).words
        assert "value" not in refused and "--metrics" in refused, name
        has_default = flag.setting or name == "--cors-origins"
        assert has_default or not set(flag.names) & set(refused), name
        agreed = for_a_run(plan, risky_flags(plan)).plan
        assert flag.spoils_run or agreed == plan, name


def test_agreeing_to_one_value_is_not_agreeing_to_another(tiny):
    plan = planned(tiny, "", "--log_file /elsewhere --no-agent")
    runnable = for_a_run(plan, {("--log_file", "/here")})
    assert runnable.plan.passthrough == ("--no-agent",)
    assert "writes files" in runnable.remarks[0]


def test_an_unknown_flag_needs_the_users_word(tiny):
    plan = planned(tiny, "", "--unheard-of 3 --cors-origins localhost")
    runnable = for_a_run(plan, ())
    assert runnable.plan.passthrough == ("--cors-origins", "localhost")
    assert "--unheard-of is unknown" in runnable.remarks[0]
    assert for_a_run(plan, {("--unheard-of", "3")}).plan == plan


@pytest.mark.parametrize("how", ["stored", "trusted", "typed"])
def test_the_server_writes_a_file_only_on_the_users_word(tiny, programs, tmp_path, capsys, how):
    written, path = tmp_path / "server.log", tmp_path / "plan.toml"
    save_plan(planned(tiny, "", "" if how == "typed" else f"--log-file '{written}'"), path)
    words = ["run", path, "--server", programs, "--prompt", "Hi", "--max-tokens", "2", "--json"]
    words += {"stored": [], "trusted": ["--trust"], "typed": ["--", "--log-file", written]}[how]
    assert execute(list(map(str, words))) == 0
    assert json.loads(capsys.readouterr().out)["text"]
    assert written.exists() == (how != "stored")


def test_an_ambient_key_does_not_lock_us_out(tiny, programs, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "ambient")
    with open_build(programs).runner(planned(tiny, "")) as runner:
        runner.load()
        assert runner.chat(HELLO, 2).tokens == 2


def test_the_plans_key_guards_the_run_and_stays_off_its_command_line(tiny, programs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, lines = taken.getsockname()[1], []
        plan = planned(tiny, "", f"--api-key sesame --port {port}")
        with open_build(programs).runner(plan, lines.append) as runner:
            runner.load()
            assert runner.chat(HELLO, 2).tokens == 2
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
                direct.open(f"{runner.address}/chat/completions", b"{}")
            refusal.value.close()
            assert "sesame" not in str([psutil.Process(pid).cmdline() for pid in runner.pids])
    assert f"port {port} is in use" in lines[0] and "api_keys: (hidden)" in "".join(lines)
    assert "sesame" not in "".join(lines)


@pytest.mark.parametrize("target", FORMATS)
def test_keys_and_codes_are_in_no_shared_text_and_no_warning(sizer, tiny, target):
    plan = planned(tiny, flags=f"{SECRETS} --lora /home/me/a.gguf", LLAMA_API_KEY="sesame2")
    shared = for_sharing(sizer.dry_run(plan), target, CURRENT)
    told = shared + " ".join(FORMATS[target].write(plan, CURRENT).losses)
    assert "sesame" not in told and CODE not in told and "/home/me" not in shared


def test_a_log_line_loses_the_plans_secrets_and_nothing_else(tiny):
    censor = Censor(planned(tiny, flags=f"--api-key 1,other --connect-code {CODE}"))
    assert censor(f"code={CODE}, key other.") == "code=(hidden), key (hidden)."
    assert censor("CUDA1 buffer size = 1.10 MiB") == "CUDA1 buffer size = 1.10 MiB"


def test_a_kept_benchmark_holds_no_key(tiny_path, capsys):
    options = ["--repeats", "1", "--tokens", "2", "--prompt-tokens", "4", "--json"]
    execute(["bench", str(tiny_path), *options, "--", "-c", "256", *SECRETS.split()])
    printed = capsys.readouterr().out
    assert (
        '"plan": ' in printed
    )  # The server refuses the made-up flag, and that result is kept too.
    assert "sesame" not in printed and CODE not in printed
