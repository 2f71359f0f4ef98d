import re
import subprocess

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.other_programs import FOREIGN
from layerdeck.formats.llamacpp.repairs import left_out


def read(text):
    return read_import(text)[0].flags


@pytest.mark.parametrize("name", ["cli", "completion", "mtmd-cli", "perplexity", "imatrix"])
def test_each_flag_of_another_program_is_known_to_be_foreign(programs, name):
    if not (programs / f"llama-{name}").exists():
        pytest.skip("this engine was built without its other programs")
    text = subprocess.run([programs / f"llama-{name}", "--help"], capture_output=True, text=True)
    heads = re.findall(r"(?m)^(?:--?\w[\w-]*,? *)+", text.stdout)
    spellings = [word for head in heads for word in re.findall(r"--?[\w-]+", head)]
    assert spellings and not [w for w in spellings if not flags.find(w) and w not in FOREIGN]
    assert not any(map(flags.find, FOREIGN))


def test_a_foreign_flag_takes_its_value_along_but_no_other_flag():
    found = read("llama-cli -m a.gguf --color -c 512 -p '-1 apples' -i --version")
    assert (found.passthrough, found.settings, left_out(found.repairs)) == (
        (),
        {"context": 512},
        (),
    )


@pytest.mark.parametrize("flag", ["--version", "--list-devices", "-h"])
def test_a_question_to_the_program_is_no_command(flag):
    with pytest.raises(InputError, match=r"holds no llama\.cpp command"):
        read(f"./llama-server {flag}")


@pytest.mark.parametrize(
    "script",
    [
        'N=$1\n[ -z "$N" ] && N=30\nllama-server -m a.gguf -c $N',
        'N="$1"\nN=${N:-30}\nllama-server -m a.gguf -c $N',
        '@echo off\nif "%1"=="" (\nset N=30\n) else (\nset N=%1\n)\n'
        "llama-server.exe -m a.gguf -c %N%",
        """sh -c 'exec llama-server -m a.gguf -c "$1"' sh 30""",
    ],
)
def test_a_scripts_argument_is_the_given_one_or_its_default(script):
    found = read(script)
    assert (found.settings["context"], left_out(found.repairs)) == (30, ())


def test_what_nix_would_have_to_work_out_is_named():
    found = read(
        "services.llama-cpp.settings.ctx-size = 4 * 1024;\n"
        'services.llama-cpp.settings.model = "a"; '
        '\nservices.llama-cpp.extraFlags = [ "--n-gpu-layers" "7" ];'
    )
    assert (found.model, found.placement["n_gpu_layers"]) == ("a", 7)
    assert "--ctx-size" in left_out(found.repairs)[0]


@pytest.mark.parametrize(
    ("group", "is_beside"),
    [
        ("{swap: false, members: [a, b]}", True),
        ("{persistent: true, members: [b]}", True),
        ("{members: [a, b]}", False),
    ],
)
def test_llama_swaps_groups_keep_other_models_loaded(group, is_beside):
    models = "".join(f"  {name}:\n    cmd: llama-server -m {name}.gguf\n" for name in "ab")
    assert bool(left_out(read(f"models:\n{models}groups:\n  g: {group}\n").repairs)) == is_beside


def test_koboldcpps_own_micro_batch_and_direct_io():
    found = read("koboldcpp --model a.gguf --batchsize 4096 --ubatchsize 512 --usedirectio")
    assert found.settings.items() >= {"batch": 4096, "micro_batch": 512, "load_mode": "dio"}.items()
