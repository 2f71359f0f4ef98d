"""Commands as people post them."""

import random

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.importing import read_import
from layerdeck.formats.shells.posix import split_posix


def one(text):
    (candidate,) = read_import(text)
    return candidate.flags


def rules(flags):
    return [f"{rule.pattern}={rule.buffer}" for rule in flags.overrides]


# Each means: a.gguf, 7 layers, a context of 2048. The second item is part of the expected note.
SAME = [
    ("llama-server -m a.gguf \\\n -ngl 7\\\n -c 2048 \\", ""),
    ("\ufeffllama-server -m a.gguf \\\r\n -ngl 7 \\\r\n -c 2048\r\n", "line ends"),
    ("llama serve -m a.gguf -ngl 7 -c 2048 2>&1 | tee log # go", ""),
    ("llama-server -m a.gguf \\  # model\n -ngl 7 \\ \n -c 2048", "real shell ends"),
    ("llama-server -m a.gguf \\\n # -ngl 9 \\\n -ngl 7 -c 2048", "Joined"),
    ("llama-server -m a.gguf \\ -ngl 7 \\ -c 2048", "left over"),
    ("llama-server\n-m a.gguf\n\n-ngl\n7\n-c 2048", "Joined"),
    ("(ml) me@box:~/x$ ./llama-cli -m a.gguf \\\n> -ngl 7 -c 2048", "prompt"),
    ("Here's mine:\nllama-server -m 'a.gguf' -ngl 7 -c 2048\nIt's fast.", ""),
    ("Try:\n```sh\n$ llama-server -m a.gguf -ngl 7 -c 2048\n```\n-c 1 is bad", "prompt"),
    ("sudo -u x nohup taskset -c 0-3 numactl -m 0 $BIN -m a.gguf -ngl 7 -c 2048 &", "numactl"),
    ("srun -c 4 llama-server -m a.gguf -ngl 7 -c 2048", "came before"),
    ("cmake --target llama-server -j 8 && ./main -m a.gguf -ngl 7 -c 2048", ""),
    ('K=2\nA=(-m a.gguf # x\n -ngl ${N:-7})\nA+=(-c $((K*1024)))\nllama-cli "${A[@]}" "$@"', ""),
    ('F="-ngl 7 -c 2048"; echo llama-server -ngl 1; llama-server -m a.gguf $F', ""),
    ("llama-server -m \u201ca.gguf\u201d \u2013ngl 7 \u2014ctx-size 2048", "typographic"),
    ("llama-server --model=a.gguf --n_gpu_layers 7 -c 2048", "--flag=value"),
    ("llama-server -m a.gguf -ngl 7 -c 2048 -ub $UB $MORE", "default applies"),
    ("export LLAMA_ARG_CTX_SIZE=2048\nLLAMA_ARG_N_GPU_LAYERS=1 llama-server -m a.gguf -ngl 7", ""),
    ("LLAMA_ARG_MODEL=a.gguf\nLLAMA_ARG_NGL=7\nLLAMA_ARG_CTX_SIZE=2048", "ignores the first"),
    ('LLAMA_ARG_MODEL="a.gguf"\nLLAMA_ARG_N_GPU_LAYERS=7 # x\nLLAMA_ARG_CTX_SIZE=2048', ""),
    ("docker run --rm -p 1:1 -e LLAMA_ARG_CTX_SIZE=2048 x/llama.cpp -m a.gguf -ngl 7", "image"),
    ("PS C:\\x> .\\llama-server.exe -m a.gguf `\n -ngl 7 `\n -c (2*1024)", "prompt"),
    ("$n = 7\n$a = @(\n'-m', 'a.gguf' # x\n'-ngl', $n)\n& llama-server @a -c 2048", ""),
    ("$env:LLAMA_ARG_CTX_SIZE=2048\nStart-Process llama-server -Args '-m a.gguf -ngl 7' -Wait", ""),
    ('set N=7\nset /a C=2*1024\nrem -ngl 1\nllama-server -m "a.gguf" ^\n -ngl !n! -c %C%', ""),
    ('C:\\x>llama-server.exe -m "a.gguf" -ngl 7 -c 2048', "prompt"),
    ('"C:\\my tools\\llama-server.exe" -m a.gguf -ngl 7 -c 2048', ""),
    ('["llama-server", "-m", "a.gguf", "-ngl", 7, "-c", "2048"]', ""),
    ("-m a.gguf -ngl 7 -c 2048", ""),
    (
        "srv load: spawning server instance with args:\n"
        + "".join(f"srv load:   {w}\n" for w in split_posix("llama-server -m a.gguf -ngl 7", []))
        + "srv load:   -c\nsrv load:   2048\nsrv log: done",
        "router",
    ),
]


@pytest.mark.parametrize(("text", "note"), SAME)
def test_every_way_of_writing_a_command_reads_alike(text, note):
    flags = one(text)
    assert (flags.model, flags.placement) == ("a.gguf", {"n_gpu_layers": 7})
    assert (flags.settings, flags.passthrough) == ({"context": 2048}, ())
    assert note in " ".join(flags.repairs) if note else not flags.repairs


@pytest.mark.parametrize(
    ("text", "expected", "note"),
    [
        (r"llama-server -ot blk\.1\.=CPU", ["blk.1.=CPU"], "removes its backslashes"),
        (r"llama-server -ot blk\.(1|2)\.=CPU", [r"blk\.(1|2)\.=CPU"], "as if quoted"),
        (r"-ot blk\.1\.=CPU", [r"blk\.1\.=CPU"], ""),
        (r"llama-server.exe -ot blk\.1\.=CPU", [r"blk\.1\.=CPU"], ""),
        (r'llama-server -ot "\d$=CPU","b=CPU"', [r"\d$=CPU", "b=CPU"], ""),
        ("llama-server -ot \u201da\\.b=CPU\u201d", [r"a\.b=CPU"], "curly"),
        ("LLAMA_ARG_OVERRIDE_TENSOR=a\\.(b|c)=CPU", [r"a\.(b|c)=CPU"], ""),
        (
            'r="\n# up\na\\.=CUDA0\nb=CPU\n"\nr=$(\n echo "$r" | grep -v \'^#\' | \\\n'
            " sed -Ez 's:\\n+:,:g;s:^,::;s:,$::'\n)\nllama-server -ot \"$r\"",
            [r"a\.=CUDA0", "b=CPU"],
            "",
        ),
    ],
)
def test_a_pattern_means_what_its_shell_makes_of_it(text, expected, note):
    flags = one(text)
    assert rules(flags) == expected
    assert note in " ".join(flags.repairs) if note else not flags.repairs


def test_variables_come_in_the_engines_order_and_before_flags():
    env = {"LLAMA_ARG_CPU_MOE": "1", "LLAMA_ARG_OVERRIDE_TENSOR": "a=CUDA0"}
    env |= {"LLAMA_ARG_NO_MMAP": "1", "LLAMA_ARG_JINJA": "0", "LLAMA_ARG_TOP_K": "5"}
    flags = read_command(["-ot", "b=CUDA0"], env)
    assert [rule.buffer for rule in flags.overrides] == ["CUDA0", "CPU", "CUDA0"]
    assert rules(flags)[0] == "a=CUDA0"
    assert flags.settings == {"load_mode": "none", "jinja": False, "top_k": 5}


def test_variables_that_load_code_are_left_out():
    flags = one("LD_PRELOAD=x.so GGML_BACKEND_PATH=y.so GGML_CUDA_NO_PINNED=1 llama-cli -ngl 1")
    assert flags.env == {"GGML_CUDA_NO_PINNED": "1"}


def test_wrappers_give_their_devices_and_folders():
    flags = one("python run.py --devices HTP0:0,HTP0:1 -- llama-cli -m a.gguf")
    assert flags.placement["devices"] == ("HTP0:0", "HTP0:1")
    assert one("docker run -v /srv/m:/m:ro llama.cpp:server -m /m/a.gguf").model == "/srv/m/a.gguf"


def test_a_forks_flags_pass_through_with_a_note():
    flags = one("llama-server -m a.gguf -mla 3 -rtr")
    assert flags.passthrough == ("-mla", "3", "-rtr")
    assert "ik_llama.cpp" in flags.repairs[0]
    bench = one("llama-bench -fmoe 1 -ot a=CPU -ot b=CPU,c=CPU")
    assert rules(bench) == ["a=CPU", "b=CPU", "c=CPU"]


def test_several_commands_or_readings_are_offered():
    found = read_import("llama-server -m a.gguf\nllama-server -m b.gguf\nllama-server -m a.gguf")
    assert [candidate.flags.model for candidate in found] == ["a.gguf", "b.gguf"]
    found = read_import("llama-server.exe -m a.gguf -ot ^output=CPU")
    assert [rules(candidate.flags) for candidate in found] == [["output=CPU"], ["^output=CPU"]]


def test_nothing_is_run(tmp_path):
    flags = one(f'touch {tmp_path}/a\nllama-server -m "$(touch {tmp_path}/b)/$DIR/a.gguf"')
    assert flags.model == "a.gguf"
    assert len(flags.repairs) == 3
    assert not list(tmp_path.glob("[ab]"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("ls -l", "no llama.cpp command"),
        ('llama-server -m "a.gguf', "never closed"),
        ("llama-server -m a.gguf -ngl many", "-ngl"),
        ("load_tensors: CUDA0 model buffer size = 1.00 MiB", "load log"),
        ("a=xxxxxxxx\n" + "a=$a$a\n" * 60, "expand"),
        ("llama-server -c " + "${a:-" * 99, "too deeply"),
        ("llama-server -m " + "\\a" * 140_000, "too many words"),
        ('["-m", ["a"]]', "only strings"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_import(text)


def test_a_huge_sum_is_not_worked_out():
    assert one("llama-server -m a.gguf -c $((9**9**9**9))").settings == {}


def test_damaged_text_gives_candidates_or_an_input_error():
    rng = random.Random(4)
    read = 0
    for _ in range(600):
        text = list(rng.choice(SAME)[0])
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice("\"'`^\\$%!(){}<>|&;,#@=\n\r \u201c\u2013")
        try:
            read += bool(read_import("".join(text)))
        except InputError:
            continue
    assert read > 100
