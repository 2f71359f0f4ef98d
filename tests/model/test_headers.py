import random
import struct

import gguf
import numpy as np
import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import type_by_id
from layerdeck.model.gguf import ByteSource, LongArray, read_header
from layerdeck.model.samples import open_sample, skeleton_names
from layerdeck.model.shards import open_file
from support.skeletons import write_skeleton


def refusal(path):
    with pytest.raises(InputError) as caught:
        open_file(path)
    message = str(caught.value)
    assert message.endswith(".") and "\n" not in message and ". " not in message
    return message


def read_bytes(data):
    return read_header(ByteSource("x.gguf", len(data), lambda at, n: bytes(data[at : at + n])))


@pytest.fixture
def small(tmp_path):
    """A file from llama.cpp's own writer."""
    path = tmp_path / "small.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(64)
    for kind in ("uint8", "uint16", "uint32", "uint64"):
        getattr(writer, f"add_{kind}")(kind, 200)
    for kind in ("int8", "int16", "int32", "int64"):
        getattr(writer, f"add_{kind}")(kind, -5)
    writer.add_float32("float32", 0.25)
    writer.add_float64("float64", 0.1)
    writer.add_bool("bool", True)
    writer.add_string("text", "naïve 模型")
    writer.add_array("numbers", [1, 2, 3])
    writer.add_array("words", ["a", "", "ccc"])
    writer.add_tensor("token_embd.weight", np.zeros((3, 5), np.float16))
    writer.add_tensor("blk.0.attn_norm.weight", np.zeros(5, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_reader_agrees_with_the_gguf_package(small, tiny_path):
    for path in (small, tiny_path):
        theirs, ours = gguf.GGUFReader(path), open_file(path)
        fields = {k: f.contents() for k, f in theirs.fields.items() if not k.startswith("GGUF.")}
        assert ours.metadata == fields
        assert [(t.name, t.shape, t.type.name, t.nbytes) for t in ours.tensors] == [
            (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes) for t in theirs.tensors
        ]


def test_type_sizes_agree_with_the_gguf_package():
    for theirs, sizes in gguf.GGML_QUANT_SIZES.items():
        # The package still has Q8_1's old size; no file holds that type.
        if theirs.name != "Q8_1":
            ours = type_by_id(theirs.value)
            assert (ours.name, ours.size((sizes[0],))) == (theirs.name, sizes[1])


def test_only_versions_2_and_3_open(small):
    data = small.read_bytes()
    assert read_bytes(data[:4] + struct.pack("<I", 2) + data[8:]) == read_bytes(data)
    for version in (1, 4):
        with pytest.raises(InputError, match=f"version {version}"):
            read_bytes(data[:4] + struct.pack("<I", version) + data[8:])


@pytest.mark.parametrize("name", skeleton_names())
def test_files_of_a_sample_hold_the_sample(name, tmp_path):
    model, sample = open_file(write_skeleton(name, tmp_path, False)), open_sample(name)
    assert model.tensors == sample.tensors
    assert model.vocabulary_size == sample.vocabulary_size


def test_any_shard_opens_the_set(tmp_path):
    model = open_file(write_skeleton("Kimi-K2", tmp_path, False))
    assert (len(model.tensors), len(model.files)) == (1096, 13)
    assert all(open_file(shard) == model for shard in model.files)


def test_weights_are_never_read(tmp_path):
    path = write_skeleton("Llama-3.2-1B", tmp_path)
    size, ends = path.stat().st_size, []
    with path.open("rb") as file:

        def read(offset, length):
            ends.append(offset + length)
            file.seek(offset)
            return file.read(length)

        source = ByteSource(path.name, size, read)
        header = read_header(source)
    weights_start = size - sum(tensor.nbytes for tensor in header.tensors)
    assert max(ends) <= weights_start + source.smallest_read  # the last read is a whole page
    tokens = header.metadata["tokenizer.ggml.tokens"]
    assert isinstance(tokens, LongArray) and tokens.length == 128256


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\3\4 an archive", "not a GGUF file"),
        (b"<!DOCTYPE html>", "HTML page"),
        (b"version https://git-lfs", "LFS pointer"),
        (b"GGUF\0\0\0\3", "big-endian"),
    ],
)
def test_other_files_get_one_sentence(tmp_path, content, cause):
    (tmp_path / "x.gguf").write_bytes(content)
    assert cause in refusal(tmp_path / "x.gguf")


def test_absent_file_and_folder_get_one_sentence(tmp_path):
    assert "does not exist" in refusal(tmp_path / "x.gguf")
    assert "folder" in refusal(tmp_path)


def test_file_cut_anywhere_gets_one_sentence(small):
    data = small.read_bytes()
    for length in range(1, len(data) - 64, 3):
        small.write_bytes(data[:length])
        assert "cut short" in refusal(small)


def test_damaged_bytes_raise_nothing_but_input_errors(small):
    whole, rng, refused = small.read_bytes(), random.Random(0), 0
    for _ in range(500):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            read_bytes(data)
        except InputError:
            refused += 1
    assert refused > 100


def test_missing_or_mixed_up_shard_gets_one_sentence(tmp_path):
    first = write_skeleton("Qwen3-235B", tmp_path, False)
    _, second, third = sorted(tmp_path.glob("*.gguf"))
    aside = second.rename(tmp_path / "aside.gguf")
    assert f"{second.name} is missing" in refusal(first)
    assert "one of 3 shards" in refusal(aside)
    third.rename(second)
    aside.rename(third)
    assert "mixed up" in refusal(first)
