"""The table of flags, held against the pinned llama-server."""

import re
import subprocess

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.flags import Effect
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.plan.file import plan_from_text, plan_to_text
from layerdeck.plan.settings import DEFAULTS, NAMES, Settings
from support.exports import one_gpu_plan
from support.planning import planned

_ENTRY = re.compile(r"((?:--?[A-Za-z][\w.-]*(?:, +)?)+)( \S)?")
TYPED = (
    "--moe-cache-mib 64 --moe-cache-cpu-share 0.25 -cram -1 -ctxcp 4 -cms 100 -mmdev none "
    "--no-mmproj --image-max-tokens 256 --spec-type draft-mtp --spec-type ngram-mod -ngld all "
    "-devd none -otd exps=CPU,attn=CPU -cmoed -ncmoed 2 -ctkd q8_0 --draft-max 5 --lora a.gguf "
    "--lora b.gguf --override-kv a=int:1 --embeddings --host 0.0.0.0 --port 8099 -a one -a two "
    "--api-key k --no-jinja --chat-template chatml --temp 0 --top-k 20 --top-p 0.95 -s -1"
)


@pytest.fixture(scope="module")
def documented(programs):
    """For each entry of --help: its spellings, whether it takes a value, and its text."""
    text = subprocess.check_output([programs / "llama-server", "--help"], text=True)
    entries = [(_ENTRY.match(block), block) for block in re.split(r"\n(?=-)", text)]
    return [(re.split(r", +", m[1]), bool(m[2]), block) for m, block in entries if m]


def test_no_flag_of_the_pinned_server_is_missing(documented):
    assert len(documented) > 250
    assert [name for names, _, _ in documented for name in names if not flags.find(name)] == []


def test_each_has_its_spellings_its_value_and_its_variable(documented):
    for names, takes_value, text in documented:
        (flag,) = {flags.find(name) for name in names}
        assert bool(flag.values) == takes_value, names
        if "has been removed" not in text:
            assert flag.variable == "".join(re.findall(r"\(env: (\w+)\)", text)), names


def test_no_spelling_stands_twice():
    spellings = [name for flag in flags.TABLE for name in flag.spellings]
    assert len(spellings) == len(set(spellings))


def test_every_setting_has_a_flag_and_whatever_takes_memory_has_a_place_in_the_plan():
    assert set(flags.BY_SETTING) == set(NAMES)
    for flag in flags.TABLE:
        if Effect.MEMORY in flag.effects:
            assert flag.setting or flag.places or flag.other_model, flag.long


def test_the_servers_flags_become_typed_settings():
    found = parse_flags(TYPED.split())
    settings = Settings(**found.settings)
    assert (found.passthrough, found.repairs) == ((), [])
    assert (settings.moe_cache_cpu_share, settings.prompt_cache_mib) == (0.25, -1)
    assert (settings.speculation, settings.draft_max) == (("draft-mtp", "ngram-mod"), 5)
    assert (settings.draft_gpu_layers, settings.draft_overrides) == (-1, ("exps=CPU", "attn=CPU"))
    assert (settings.host, settings.port, settings.alias) == ("0.0.0.0", 8099, "one,two")
    assert (settings.jinja, settings.projector_auto) == (False, False)
    assert (settings.temperature, settings.top_k, settings.seed) == (0.0, 20, -1)
    assert "api_key" not in repr(settings)


def test_typed_settings_survive_a_command_and_a_file_and_the_server_takes_them(tiny, programs):
    plan = planned(tiny, "", TYPED)
    words = server_arguments(plan).words
    assert Settings(**parse_flags(words).settings) == plan.settings
    assert plan_from_text(plan_to_text(plan), "p.toml", lambda _: tiny)[0] == plan
    # The server reads its flags in order, and this last one ends it.
    subprocess.run([programs / "llama-server", *words, "--list-devices"], check=True)


def test_a_plan_without_server_settings_writes_none(tiny):
    words = server_arguments(one_gpu_plan(tiny, settings=DEFAULTS)).words
    assert " ".join(words).endswith("--fit off --cors-origins localhost --host 127.0.0.1")


def test_a_bad_value_is_refused_where_it_takes_memory_and_kept_where_it_does_not():
    with pytest.raises(InputError, match="-cram: 'lots' is not a whole number"):
        parse_flags(["-cram", "lots"])
    found = parse_flags(["--port", "$PORT"])
    assert found.passthrough == ("--port", "$PORT")
    assert "kept as written" in found.repairs[0]


def test_no_known_flag_hides_as_a_value():
    assert flags.group_flags(["--tags", "--connect"]) == [("--tags",), ("--connect",)]
    assert flags.group_flags(["--tags", "-odd"]) == [("--tags", "-odd")]
