"""Damaged, oversized and unusual GGUF files."""

import json
import struct
import tracemalloc

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import MIB
from layerdeck.cli import execute
from layerdeck.model import gguf
from layerdeck.model.shards import MAX_SHARDS, check_unchanged, open_file
from layerdeck.model.standin import write_standin
from layerdeck.model.writer import encode_header, encode_value
from support.fuzzing import file_bytes, small_parts
from support.unusual_files import FORK, UNUSUAL, write_unusual

ENCODED, TENSORS = small_parts()
GOOD = file_bytes(ENCODED, TENSORS)
DEVICES = ("--device", "CPU=8G", "--device", "CUDA0=8G")


@pytest.fixture
def opened(tmp_path):
    def write_and_open(data, name="model.gguf"):
        (tmp_path / name).write_bytes(data)
        return open_file(tmp_path / name)

    return write_and_open


def patched(at, layout, value):
    return GOOD[:at] + struct.pack(layout, value) + GOOD[at + struct.calcsize(layout) :]


def with_value(value, key="x"):
    return file_bytes(ENCODED | {key: value}, TENSORS)


def scalars(count, first=0):
    return [gguf.TensorInfo(f"t{first + n}", (1,), BY_NAME["F32"], 4) for n in range(count)]


def write_shards(folder, count, tensors_each=1, **more):
    for n in range(count):
        split = {"count": count, "no": n, "tensors.count": count * tensors_each}
        encoded = {f"split.{key}": encode_value("u32", value) for key, value in split.items()}
        path = folder / f"m-{n + 1:05d}-of-{count:05d}.gguf"
        path.write_bytes(file_bytes(encoded | more, scalars(tensors_each, n * tensors_each)))
    return sorted(folder.glob("m-*"))


def test_a_cut_at_any_byte_is_named(opened):
    padding = -TENSORS[-1].nbytes % 32
    for length in range(1, len(GOOD) - padding):
        with pytest.raises(InputError, match="cut short"):
            opened(GOOD[:length])


FAULTS = {
    "is empty": b"",
    "tensors, over the limit": patched(8, "<Q", 2**63),
    "keys, over the limit": patched(16, "<Q", 2**40),
    "runs past the end": with_value(struct.pack("<IIQ", gguf.ARRAY, gguf.STRING, 2**62)),
    "cut short or damaged": with_value(struct.pack("<IQ", gguf.STRING, 2**64 - 1)),
    "nests arrays": with_value(struct.pack("<IIQ", gguf.ARRAY, gguf.ARRAY, 1)),
    "type 99 is unknown": with_value(struct.pack("<I", 99)),
    "layers, over the limit": with_value(encode_value("u64", 2**40), "llama.block_count"),
    "power of two": with_value(encode_value("u32", 0), "general.alignment"),
    "not a whole number": with_value(encode_value("str", "2"), "split.count"),
    "shards, over the limit": with_value(encode_value("u32", 1001), "split.count"),
    "other shards can't be found": with_value(encode_value("u32", 2), "split.count"),
    "'token_embd.weight' appears twice": file_bytes(ENCODED, TENSORS + TENSORS[:1]),
    "'llama.block_count' appears twice": with_value(
        encode_value("u32", 1), "llama.block_counT"
    ).replace(b"counT", b"count"),
    "impossible shape": file_bytes(ENCODED, [TENSORS[0]._replace(shape=(2**40, 2**40))]),
    "key is not valid UTF-8": GOOD.replace(b"general", b"gener\xff\xfe"),
    "name is not valid UTF-8": GOOD.replace(b"token_embd", b"token_emb\xff"),
    "big-endian": patched(4, ">I", 3),
    "version 1": patched(4, "<I", 1),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"\n<!DOCTYPE html><title>404</title>",
    "download is unfinished": bytes(4096),
    "old GGML file": b"tjgg" + bytes(100),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named(opened, cause):
    with pytest.raises(InputError, match=cause):
        opened(FAULTS[cause])


def test_bad_utf8_in_a_value_is_only_shown_as_such(opened):
    data = with_value(encode_value("str", "a??b")).replace(b"a??b", b"a\xff\xfeb")
    assert opened(data).metadata["x"] == "a\ufffd\ufffdb"


def test_a_cut_in_the_last_tensor_of_a_forks_type_is_noticed(opened):
    tensors = [gguf.TensorInfo(name, (256, 64), FORK, 6400) for name in "ab"]
    data = file_bytes(ENCODED, tensors)
    assert opened(data).nbytes == 12800
    with pytest.raises(InputError, match="cut short"):
        opened(data[:-200])


def test_an_absurd_vocabulary_size_is_refused_before_the_dry_run(opened, tmp_path):
    model = opened(encode_header({"unknown.vocab_size": encode_value("u64", 2**40)}, []))
    with pytest.raises(InputError, match="tokens"):
        write_standin(model, tmp_path / "standin.gguf")


def test_a_replaced_file_is_noticed(opened):
    model = opened(GOOD)
    check_unchanged(model)
    opened(file_bytes(ENCODED, TENSORS[:-1]))
    with pytest.raises(InputError, match="has changed since"):
        check_unchanged(model)


def test_a_file_that_shrinks_while_it_is_read_is_noticed():
    source = gguf.ByteSource("m.gguf", len(GOOD), lambda at, size: GOOD[:200][at : at + size])
    with pytest.raises(InputError, match="changed while"):
        gguf.read_header(source)


def test_swapped_and_missing_shards_are_named(tmp_path):
    first, second, third = write_shards(tmp_path, 3)
    second.write_bytes(third.read_bytes())
    with pytest.raises(InputError, match=f"{second.name} is not shard 2"):
        open_file(first)
    third.unlink()
    with pytest.raises(InputError, match=f"{third.name} is missing"):
        open_file(first)


def test_the_most_shards_with_the_most_tensors_open(tmp_path):
    model = open_file(write_shards(tmp_path, MAX_SHARDS, gguf.MAX_TENSORS // MAX_SHARDS)[-1])
    assert (len(model.files), len(model.tensors)) == (MAX_SHARDS, gguf.MAX_TENSORS)


def test_shards_share_a_limit(tmp_path):
    arrays = {f"k{n}": encode_value("bool", [True] * 1000) for n in range(200)}
    with pytest.raises(InputError, match="metadata of the shards"):
        open_file(write_shards(tmp_path, 8, **arrays)[0])


@pytest.mark.parametrize(
    ("kind", "value", "count", "cause"),
    [
        ("f32", [0.5] * 1000, 3000, "items in short arrays"),
        ("str", "x" * MIB, 40, "bytes of metadata"),
    ],
    ids=["arrays", "texts"],
)
def test_too_much_metadata_is_refused_in_little_memory(tmp_path, kind, value, count, cause):
    path = tmp_path / "large.gguf"
    keys = [f"tokenizer.k{n}" for n in range(count)]
    path.write_bytes(encode_header(dict.fromkeys(keys, encode_value(kind, value)), []))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            open_file(path)
        assert tracemalloc.get_traced_memory()[1] < 40 * MIB
    finally:
        tracemalloc.stop()


def test_a_whole_tokenizer_in_one_value_is_stepped_over(opened):
    key = "tokenizer.huggingface.json"
    model = opened(with_value(encode_value("str", "x" * 40 * MIB), key))
    assert model.metadata[key][gguf.MAX_TEXT_BYTES :] == "… (40.0 MiB in all)"
    assert len(model.tensors) == len(TENSORS)


@pytest.mark.parametrize("cause", UNUSUAL)
def test_an_unusual_file_is_planned_as_far_as_weights_go(cause, tmp_path, capsys):
    path, nbytes = write_unusual(cause, tmp_path)
    assert execute(["inspect", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bytes"] == nbytes

    assert execute(["plan", path, *DEVICES, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert sum(buffer["weights"] for buffer in report["buffers"]) == nbytes
    assert any(cause in n["text"] and "weights only" in n["text"] for n in report["notes"])

    assert execute(["fit", path, *DEVICES]) == 1
    assert cause in capsys.readouterr().err

    assert execute(["export", path, *DEVICES, "--to", "args"]) == 0
    exported = capsys.readouterr()
    assert path in json.loads(exported.out)
    assert cause in exported.err or cause == "architecture"  # only the engine knows those
