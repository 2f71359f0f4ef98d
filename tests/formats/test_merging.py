"""A plan that is put into an entry which somebody wrote."""

from dataclasses import replace

import pytest
from tests.support.configs import plan_at, seeded_plan

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.dialect import CURRENT
from layerdeck.formats.targets import compose, llama_swap, preset, yaml_text
from layerdeck.formats.targets.registry import FORMATS, save_export
from layerdeck.plan.settings import Settings

READERS = {"llama-swap": llama_swap.read, "preset": preset.read, "compose": compose.read}
OLD = "-m /m/a.gguf -c 99 -ncmoe 1 -ctk q4_0 --api-key K --temp 0.5"
# Each is the text before the entry, the entry, and the text after it.
CONFIGS = {
    "swap, block": (
        "llama-swap",
        "# café\nmodels:\n    first: {cmd: 'x'}   # odd  \n\n",
        f"    my_entry:\n        cmd: |\n            /opt/llama-server \\\n              {OLD}\n",
        "\n    # the last\n    last:\n        cmd: >\n            y\n",
    ),
    "swap, macro": (
        "llama-swap",
        f"macros:\n  base: /opt/llama-server --port ${{PORT}} {OLD}\nmodels:\n",
        '  "my_entry":\n    cmd: ${base}\n',
        "  last:\n    cmd: ${base} -c 5",
    ),
    "swap, folded": (
        "llama-swap",
        "---\nmodels:\n",
        f"  my_entry:\n    cmd: >\n      /opt/llama-server\n      {OLD}\n",
        "groups: {}\n",
    ),
    "swap, flow": (
        "llama-swap",
        "models:\n",
        f"  my_entry: {{cmd: /opt/llama-server {OLD}, ttl: 5}}\n",
        "  last: {cmd: y}\n",
    ),
    "compose, text": (
        "compose",
        "services:\n  db:\n    image: postgres   # café\n",
        f"  my_entry:\n    image: mine\n    command: >\n      {OLD}\n",
        "volumes:\n  data:\n",
    ),
    "compose, list": (
        "compose",
        "x-base: &base\n  restart: always\nservices:\n",
        f"  my_entry:\n    <<: *base\n    image: mine\n    command: [{', '.join(OLD.split())}]\n",
        "  db:\n    <<: *base\n    image: postgres",
    ),
    "compose, variables": (
        "compose",
        "services:\n",
        "  my_entry:\n    image: mine\n    command: --api-key K --temp 0.5\n    environment:\n"
        "    - LLAMA_ARG_MODEL=/m/a.gguf\n    - LLAMA_ARG_N_CPU_MOE=1\n",
        "  db:\n    image: postgres\n",
    ),
    "preset": (
        "preset",
        "; café\n[first]\nm = /m/b.gguf   \n\n",
        "[my_entry]\nm = /m/a.gguf\nc = 99\nncmoe = 1\nctk = q4_0\napi-key = K\ntemp = 0.5\n",
        "\n; the last\n[last]\nm=/m/c.gguf",
    ),
}


def flags_of(target, text, name="my_entry"):
    return next(found.flags for found in READERS[target](text) if found.title == name)


@pytest.fixture
def plan(tiny):
    return replace(plan_at(tiny, "/m/a.gguf", settings=Settings(context=512)), name="my_entry")


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")],
)
@pytest.mark.parametrize("name", ["my_entry", "another"])
@pytest.mark.parametrize("config", CONFIGS)
def test_the_rest_of_the_file_keeps_its_bytes(plan, tmp_path, config, name, encoding, end):
    target, *parts = CONFIGS[config]
    head, entry, tail = (part.replace("\n", end) for part in parts)
    (file := tmp_path / "config").write_bytes((head + entry + tail).encode(encoding))
    save_export(replace(plan, name=name), target, CURRENT, file)
    text = file.read_bytes().decode(encoding)
    assert text.encode(encoding) == file.read_bytes()
    assert text.startswith(head)
    assert tail in text
    assert (entry in text) == (name == "another")
    assert text.count(end) == text.count("\n")
    assert flags_of(target, text.replace(end, "\n"), name).settings["context"] == 512


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("config", CONFIGS)
def test_an_updated_entry_loads_as_a_fresh_one_and_keeps_its_own(tiny, config, seed):
    target, *parts = CONFIGS[config]
    plan = replace(seeded_plan(tiny.renamed(path="/m/a.gguf", name="a"), seed), name="my_entry")
    assert flags_of(target, "".join(parts)).entry == "my_entry"
    merged = FORMATS[target].merge("".join(parts), plan, CURRENT).text
    updated = flags_of(target, merged)
    [fresh] = (found.flags for found in READERS[target](FORMATS[target].write(plan, CURRENT).text))
    assert (updated.model, updated.overrides) == (fresh.model, fresh.overrides)
    assert (updated.placement, updated.rpc) == (fresh.placement, fresh.rpc)
    own = {"api_key": "K", "temperature": 0.5}
    assert Settings(**updated.settings) == Settings(**fresh.settings | own)
    assert FORMATS[target].merge(merged, plan, CURRENT).text == merged


def test_a_macro_that_the_plan_can_overrule_stays(plan):
    text = "macros:\n  base: /opt/llama-server -c 9 -ctk q8_0\n"
    text += "models:\n  my_entry:\n    cmd: ${base}\n"
    merged = llama_swap.merge(text, plan).text
    assert yaml_text.load(merged)["models"]["my_entry"]["cmd"].startswith("${base}\n")
    assert Settings(**flags_of("llama-swap", merged).settings) == plan.settings


def test_what_an_entry_loses_is_named(plan):
    merged = llama_swap.merge("".join(CONFIGS["swap, block"][1:]), plan)
    assert "no longer sets -ncmoe, -ctk" in " ".join(merged.losses)


def test_an_alias_of_an_entry_means_that_entry(plan):
    text = "models:\n  big:\n    aliases: [my_entry]\n    cmd: llama-server -m /m/a.gguf\n"
    assert list(yaml_text.load(llama_swap.merge(text, plan).text)["models"]) == ["big"]


@pytest.mark.parametrize(("path", "inside"), [("/m/b.gguf", "/in/b.gguf"), ("/b.gguf", "/b.gguf")])
def test_an_entry_that_runs_docker_gets_the_containers_path(plan, path, inside):
    text = "models:\n  my_entry:\n    cmd: docker run -v /m:/in llama.cpp:server -m /in/a.gguf\n"
    merged = llama_swap.merge(text, replace(plan, model=plan.model.renamed(path=path, name="b")))
    assert f"-m {inside}\n" in merged.text
    assert ("is not mounted" in " ".join(merged.losses)) == (path == inside)


def test_numbers_stay_numbers_in_an_entry_that_is_written_afresh(plan):
    text = "models:\n  my_entry: {cmd: llama-server, ttl: 5, metadata: {weight: 0.5}}\n"
    merged = llama_swap.merge(text, plan).text
    assert "ttl: 5\n" in merged
    assert "weight: 0.5\n" in merged


def test_a_new_service_takes_a_free_port(plan):
    text = "services:\n  web:\n    image: nginx\n    ports: ['8080:80']\n"
    services = yaml_text.load(FORMATS["compose"].merge(text, plan, CURRENT).text)["services"]
    assert services["my-entry"]["ports"] == ["127.0.0.1:8081:8080"]


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("compose", "services:\n  my_entry:\n    image: postgres\n"),
        ("compose", "services:\n  my_entry:\n    command: sh -c 'llama-server -m a.gguf'\n"),
        ("compose", "models:\n  a:\n    cmd: llama-server\n"),
        ("compose", "services: {db: {image: postgres}}\n"),
        ("compose", "services:\n  db:\n    image: a\n---\nservices: {}\n"),
        ("llama-swap", "models:\n  my_entry:\n    cmd: whisper-server -m a.bin\n"),
        ("llama-swap", "models:\n  my_entry:\n    cmd: koboldcpp --model a.gguf --gpulayers 9\n"),
        ("llama-swap", "models:\n  my_entry: &a\n    cmd: llama-server -c 9\n  b: *a\n"),
        ("llama-swap", "models:\n  my_entry:\n    cmd: env LLAMA_ARG_CPU_MOE=1 llama-server\n"),
        ("llama-swap", "models: [\n"),
        ("compose", "services:\n  my_entry:\n    command: !override [-m, /m/a.gguf]\n"),
        ("preset", "[user]\nname = Me\n"),
    ],
)
def test_what_cannot_be_merged_is_left_alone(plan, tmp_path, target, text):
    (file := tmp_path / "config").write_text(text)
    with pytest.raises(InputError):
        save_export(plan, target, CURRENT, file)
    assert file.read_text() == text
    assert not list(tmp_path.glob("*.bak"))
