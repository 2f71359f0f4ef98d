"""Launchers that are easy to misread: other programs, units, lists, and scripts that compute."""

import json
from pathlib import Path

import pytest

from layerdeck.base.errors import InputError
from layerdeck.cli import execute
from layerdeck.formats.importing import read_import

FILES = Path(__file__).with_name("launchers")
TWO_CARDS = ["--device", "CUDA0=24G", "--device", "CUDA1=24G", "--device", "CPU=64G"]


def one(text):
    (candidate,) = read_import(text)
    return candidate.flags


def from_file(name):
    return one((FILES / name).read_text())


def said(flags):
    return " ".join(flags.repairs)


def slider(flags):
    return len(flags.overrides) if len(flags.overrides) > 1 else flags.overrides[0].cpu_experts


def test_a_script_may_set_a_thousand_variables():
    script = "".join(f"V{number}={number}\n" for number in range(1000)) + "llama-server -c $V999\n"
    assert one(script).settings == {"context": 999}
    with pytest.raises(InputError, match="more than 1000 variables"):
        read_import(f"ANOTHER=1\n{script}")


def test_flags_in_an_array_that_no_command_uses():
    flags = from_file("array-only.sh")
    assert flags.settings == {"context": 131072, "micro_batch": 4096, "batch": 4096}
    assert flags.env == {"GGML_CUDA_NO_PINNED": "1"}


def test_flags_that_a_command_leaves_unused_are_reported():
    flags = one('BIG="-c 131072"\nA=(-ngl 3)\nllama-server -m a.gguf "${A[@]}"')
    assert "context" not in flags.settings
    assert flags.repairs == ["BIG holds flags that no command uses."]


def test_koboldcpp_has_its_own_spellings():
    flags = from_file("kobold-short.txt")
    assert flags.placement["tensor_split"] == (3, 2)
    assert (flags.settings["micro_batch"], flags.settings["context"]) == (2048, 32768)
    assert not flags.passthrough


def test_the_server_of_llama_cpp_python_has_its_own_spellings():
    flags = from_file("pyserver.sh")
    assert flags.placement["tensor_split"] == (3, 1)
    assert (flags.placement["n_gpu_layers"], flags.settings["context"]) == (20, 8192)
    assert not flags.passthrough


@pytest.mark.parametrize(
    "name",
    [
        "unit-env.service",
        "quadlet.container",
        "k8s-list.yaml",
        "k8s-configmap.yaml",
        "nix-list.nix",
        "Dockerfile",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_units_and_lists(name, line_end):
    flags = one((FILES / name).read_text().replace("\n", line_end))
    assert flags.model.endswith("/gpt-oss-120b-MXFP4.gguf")
    assert (flags.settings["context"], slider(flags), flags.passthrough) == (16384, 30, ())


def test_a_units_other_variable_is_kept():
    assert from_file("unit-env.service").env == {"GGML_CUDA_NO_PINNED": "1"}


# Each means: a.gguf, 7 layers, a context of 2048. The second item is part of the expected note.
SAME = [
    (
        '[Service]\nEnvironment="O=-ngl 7" C=2048\nExecStart=-/x/llama-server \\\n# no\n -m a.gguf '
        "$O -c ${C}",
        "",
    ),
    (
        "[Service]\nEnvironmentFile=-/etc/x\nExecStart=\nExecStart=llama-server -m a.gguf -ngl 7 "
        "-c 2048",
        "/etc/x",
    ),
    (
        "[Service]\nExecStart=/bin/sh -c 'cd /x && exec llama-server -m a.gguf -ngl 7 -c 2048'",
        "sh is given",
    ),
    (
        "[Container]\nImage=x/llama.cpp\nExec=-m a.gguf -ngl 7\n"
        "Environment=LLAMA_ARG_CTX_SIZE=2048",
        "",
    ),
    (
        'FROM x\nENV LLAMA_ARG_CTX_SIZE=2048\nENTRYPOINT ["llama-server", \\\n "-ngl", "7"]\nCMD '
        '["-m", "a.gguf"]',
        "",
    ),
    ("FROM x\nENV LLAMA_ARG_CTX_SIZE=2048\nCMD llama-server -m a.gguf -ngl 7", ""),
    (
        "kind: Pod\nspec:\n  containers:\n  - args: [-m, a.gguf, -ngl, 7]\n    command: "
        "[llama-server]\n"
        "    env:\n    - name: LLAMA_ARG_CTX_SIZE\n      value: '2048'",
        "",
    ),
    (
        "kind: Pod\nspec:\n  containers:\n  - command: [sh, -c]\n    args:\n    - |\n      N=7\n"
        "      llama-server -m a.gguf \\\n        -ngl $N -c 2048\n    name: x",
        "",
    ),
    (
        "kind: Pod\nspec:\n  args:\n  - --model=a.gguf # big\n  - '-ngl'\n  - 7\n  - -c 2048\n  - "
        "-t\n  - '{{ .Values.t }}'",
        "--threads {{ .Values.t }} was left out",
    ),
    (
        '{ model = "a.gguf"; f = [ "-ngl" "7" "--port" (toString p) ]\n ++ [ "-c" "2048" ]; }',
        "toString p",
    ),
    ('{ f = [ "-m" "a.gguf" "-ngl" "7" ] ++ lib.optionals big [ "-c" "2048" ]; }', "condition"),
    (
        'import subprocess\nsubprocess.run(["llama-server", "-m", "a.gguf", "-ngl", "7", "-c", '
        '"2048", *more])',
        "more",
    ),
    (
        'C=2048\n[ "$1" = "-c" ] && C=1\nllama-server -m a.gguf -ngl 7 -c $C',
        "C depends on a branch",
    ),
    (
        "case $1 in\n a|b) C=2048 ;;\n *) C=1 ;;\nesac\nllama-server -m a.gguf -ngl 7 -c $C",
        "may be 1",
    ),
    ("C=1\nif x; then\n C=2048\n llama-server -m a.gguf -ngl 7 -c $C\nfi", ""),
    ('A="-c 2048"\nfor f in $X; do A="$A -b $f"; done\nllama-server -m a.gguf -ngl 7 $A', "loop"),
    (
        "export LLAMA_ARG_CTX_SIZE=2048\nif x; then export LLAMA_ARG_CTX_SIZE=1; fi\nllama-server "
        "-m a.gguf -ngl 7",
        "branch",
    ),
    (
        "$c = 2048\nif ($s) { $c = 1 } else {\n $c = 2\n}\nllama-server -m a.gguf -ngl 7 -c $c",
        "1 or 2",
    ),
    (
        '@echo off\nset C=2048\nif "%1"=="s" (\n set C=1\n) else (\n set C=2\n)\nllama-server -m '
        "a.gguf -ngl 7 -c %C%",
        "1 or 2",
    ),
    ("set C=2048\nif exist x set C=1\nllama-server.exe -m a.gguf -ngl 7 -c %C%", "C depends"),
    ("llama-server -m a.gguf -ngl 7 -c 2048 -t $(nproc --all) -a x$(date +%s)", "nproc"),
    ('powershell -NoProfile -Command "llama-server -m a.gguf -ngl 7 -c 2048"', ""),
]


@pytest.mark.parametrize(("text", "note"), SAME)
def test_other_shapes_of_the_same_command(text, note):
    flags = one(text)
    assert (flags.model, flags.placement, flags.passthrough) == ("a.gguf", {"n_gpu_layers": 7}, ())
    assert flags.settings == {"context": 2048}
    assert note in said(flags)


def test_a_table_and_a_loop_are_left_out_whole():
    flags = from_file("table.ps1")
    assert (flags.settings, flags.passthrough) == ({"jinja": True}, ())
    assert "LINE is set in a loop" in said(flags)


def test_a_computed_folder_is_left_out_but_its_projector_still_counts(capsys):
    flags = from_file("subst.sh")
    assert (flags.settings, flags.passthrough) == (
        {"projector": "projector.gguf", "context": 8192},
        (),
    )
    assert "dirname" in said(flags)
    execute(["plan", "sample:gemma", *TWO_CARDS, "--from", str(FILES / "subst.sh"), "--json"])
    assert json.loads(capsys.readouterr().out)["verdict"] != "fits"


def test_a_value_from_a_branch_is_named():
    flags = from_file("default-if.sh")
    assert flags.settings["context"] == 131072
    assert "CTX depends on a branch. Took 131072; it may be 8192." in flags.repairs


def test_a_command_that_relies_on_the_servers_fit_gets_ours(capsys):
    source = ["sample:gpt-oss-120b", "--device", "CUDA0=24G", "--device", "CPU=64G"]
    assert execute(["fit", *source, "--from", str(FILES / "fit-ctx.yaml"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == "fits"
    assert report["args"][report["args"].index("-c") + 1] == "24576"
    assert any("relies on the server's own --fit" in note["text"] for note in report["notes"])


def test_the_servers_margin_becomes_the_headroom(capsys):
    execute(
        [
            "plan",
            "sample:gpt-oss-20b",
            *TWO_CARDS,
            "--json",
            "--",
            "-c",
            "4096",
            "-fitt",
            "3000,100",
        ]
    )
    devices = json.loads(capsys.readouterr().out)["devices"]
    assert [d["headroom"] >> 20 for d in devices if d["name"] != "CPU"] == [3000, 100]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("vllm serve x --model a.gguf -c 3", "vLLM"),
        ("./whisper-server -m a.gguf -ngl 3", "whisper"),
        ("FROM ./a.gguf\nPARAMETER num_ctx 4096", "Modelfile"),
        ("<!DOCTYPE html><pre>llama-server -m a.gguf</pre>", "web page"),
        ("[Service]\nExecStart=/opt/start.sh", "script that it runs"),
    ],
)
def test_other_kinds_of_text_are_refused_as_such(text, kind):
    with pytest.raises(InputError, match=kind):
        read_import(text)


def test_a_row_of_bars_in_a_case_is_read_at_once():
    script = f"case $1 {'|' * 1500}\n a|b) C=1 ;;\nesac\nllama-server -m a.gguf -c 512"
    assert read_import(script)[0].flags.settings["context"] == 512


def test_a_flood_of_stray_words_is_refused():
    with pytest.raises(InputError, match="words that are no setting"):
        read_import(f"llama-server -m a.gguf {'word ' * 5000}")
