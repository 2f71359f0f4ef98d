"""Texts as web pages, editors and other programs hand them on."""

import re

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.importing import read_import

PATH = "/é\xa0b/a.gguf"
YAML = {
    "llama-swap": f"models:\n  a:\n    cmd: |\n      llama-server -m {PATH}\n      -c 512\n",
    "Compose": (
        "services:\n  a:\n    image: x/llama.cpp:server\n"
        f"    command:\n      - -m\n      - {PATH}\n      - -c\n      - 512\n"
    ),
}


def read(text):
    (candidate,) = read_import(text)
    return candidate.flags


@pytest.mark.parametrize("spaces", [r"(?m)^[ -]* ", r": "], ids=["indentation", "after a key"])
@pytest.mark.parametrize("kind", YAML)
def test_yaml_may_be_laid_out_with_no_break_spaces(kind, spaces):
    found = read(re.sub(spaces, lambda gap: gap[0].replace(" ", "\xa0"), YAML[kind]))
    assert (found.model, found.settings["context"]) == (PATH, 512)
    assert found == read(YAML[kind])


@pytest.mark.parametrize(
    ("kind", "indented", "line"),
    [("llama-swap", "      -c", 5), ("Compose", "    image", 3), ("Compose", "      - -c", 7)],
)
def test_a_tab_in_yaml_is_named_with_its_line(kind, indented, line):
    with pytest.raises(InputError, match=f"line {line}: it has a tab"):
        read(YAML[kind].replace(indented, f"\t{indented.lstrip()}"))


@pytest.mark.parametrize(
    "text",
    [
        '{"gpulayers": 23@, "contextsize": 512@, "quantkv": 1@, "tensor_split": [1.5, 1@]}',
        '{"GpuLayerCount": 23@, "ContextSize": 512@, "TypeK": 8@, "TensorSplits": [1.5, 1@]}',
    ],
)
def test_a_whole_number_in_json_may_have_a_point(text):
    found = read(text.replace("@", ".0"))
    assert (found.placement["n_gpu_layers"], found.settings["cache_k"]) == (23, "q8_0")
    assert found == read(text.replace("@", ""))
    with pytest.raises(InputError, match=r"should be a whole number, not 23\.5"):
        read(text.replace("@", ".5"))


def test_spaces_around_a_buffer_name_are_dropped():
    found = read('{"TensorBufferOverrides": [{"Pattern": "exps", "BufferType": " CPU "}]}')
    assert list(map(str, found.overrides)) == ["exps=CPU"]


def test_a_unit_may_have_its_whole_command_in_quotes():
    found = read("[Service]\nExecStart=\"/opt/llama-server -m '/a b.gguf' -c 512\"\n")
    assert (found.model, found.settings["context"]) == ("/a b.gguf", 512)
    assert "Removed the quotes around ExecStart" in found.repairs[0]
