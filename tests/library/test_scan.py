import errno
import json
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.files import cache_dir
from layerdeck.hardware.machine import described, parse_device
from layerdeck.library.local import header_cache, places
from layerdeck.library.local.entries import Fit
from layerdeck.library.local.scan import scan
from layerdeck.library.local.trash import move_to_trash
from layerdeck.library.sources import open_model
from layerdeck.model import shards
from support.library import write_projector, write_small
from support.skeletons import write_skeleton

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses links, pipes and Linux's folders")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    places.add_folder(tmp_path / "mine")
    return tmp_path / "mine"


@pytest.fixture
def header_reads(monkeypatch):
    reader = Mock(wraps=header_cache.open_file)
    monkeypatch.setattr(header_cache, "open_file", reader)
    return reader


def by_name():
    return {entry.name: entry for entry in scan().entries}


@linux
def test_each_app_s_store_is_found_and_named():
    home = Path.home()
    write_small(home / ".lmstudio/models/pub/repo/studio.gguf")
    write_small(home / ".cache/llama.cpp/cached.gguf")
    write_small(home / ".local/share/Jan/data/llamacpp/models/jan-nano/model.gguf")
    write_small(home / ".local/share/nomic.ai/GPT4All/all.gguf")
    repo = home / ".cache/huggingface/hub/models--own--repo"
    link = repo / "snapshots/abc/hub.gguf"
    link.parent.mkdir(parents=True)
    link.symlink_to(write_small(repo / "blobs/123"))
    write_small(repo / "blobs/456.incomplete")
    blob = write_small(home / ".ollama/models/blobs" / f"sha256-{'a' * 64}")
    manifest = home / ".ollama/models/manifests/registry.ollama.ai/library/qwen3/30b"
    manifest.parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{'a' * 64}"}
    manifest.write_text(json.dumps({"layers": [7, layer]}))
    manifest.with_name("broken").write_text("[")
    found = by_name()
    assert {name: entry.app for name, entry in found.items()} == {
        "studio": "LM Studio",
        "cached": "llama.cpp",
        "jan-nano": "Jan",
        "all": "GPT4All",
        "hub": "Hugging Face",
        "own/repo": "Hugging Face",
        "qwen3:30b": "Ollama",
    }
    assert found["hub"].path == link
    assert [name for name in found if found[name].incomplete] == ["own/repo"]
    assert open_model(blob).name == "qwen3:30b"


def test_shards_are_one_entry_with_a_verdict(folder):
    model = open_model(write_skeleton("gpt-oss-120b", folder, full_tokenizer=False))
    (entry,) = scan().entries
    assert len(entry.files) > 1
    assert tuple(map(str, entry.files)) == model.files
    assert entry.facts.active_parameters == model.active_parameters
    for devices, fit in {
        "CUDA0=80G CPU=8G": Fit.DEVICES,
        "CUDA0=24G CPU=64G": Fit.EXPERTS_ON_CPU,
        "CUDA0=24G CPU=16G": Fit.TOO_BIG,
        "CPU=128G": Fit.CPU,
    }.items():
        assert entry.fit(described(map(parse_device, devices.split()))) is fit
    entry.files[0].unlink()
    assert [entry.incomplete for entry in scan().entries] == [True]


def test_unfinished_downloads_are_marked(folder):
    write_small(folder / "begun.gguf.part")
    cut = write_small(folder / "cut.gguf")
    os.truncate(cut, cut.stat().st_size - 100)
    (folder / "page.gguf").write_text("<html></html>" * 9)
    states = {name: entry.status(None) for name, entry in by_name().items()}
    assert states == {"begun": "incomplete", "cut": "incomplete", "page": "can't be loaded"}


def test_a_cut_is_told_by_the_file_and_not_by_the_words_of_its_error(folder, header_reads):
    (folder / "nothing.gguf").touch()
    os.truncate(write_small(folder / "header.gguf"), 30)
    (folder / "this is empty.gguf").write_text("<html></html>" * 9)
    for _ in range(2):
        library = scan()
        assert header_reads.call_count == 3
        assert [e.name for e in library.entries if e.incomplete] == ["header", "nothing"]


def test_a_cached_record_without_the_newest_field_is_read_again(folder, header_reads):
    os.truncate(write_small(folder / "cut.gguf"), 30)
    scan()
    path = cache_dir() / "library.json"
    content = json.loads(path.read_text())
    for records in content.values():
        for _, facts in records.values():
            facts.pop()
    path.write_text(json.dumps(content))
    library = scan()
    assert header_reads.call_count == 2
    assert library.entries[0].incomplete


def test_a_failure_of_the_drive_is_not_remembered(folder, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    write_small(folder / "good.gguf")
    with monkeypatch.context() as patch:
        patch.setattr(shards, "read_header", fail)
        assert "input/output error" in by_name()["good"].facts.problem
    assert not by_name()["good"].facts.problem


def test_projectors_go_with_their_own_model(folder):
    for name in ("see-Q4_K_M", "blind-Q4_K_M", "sub/only-Q8_0"):
        write_small(folder / f"{name}.gguf")
    named = write_projector(folder / "mmproj-see-f16.gguf")
    write_projector(folder / "mmproj-F16.gguf")
    nameless = write_projector(folder / "sub/mmproj-F16.gguf")
    paired = {name: entry.projector for name, entry in by_name().items()}
    assert paired == {"see-Q4_K_M": named, "blind-Q4_K_M": None, "only-Q8_0": nameless}


def test_500_models_list_from_the_cache_even_after_their_drive_was_away(folder, header_reads):
    for number in range(499):
        write_small(folder / f"m{number}.gguf")
    (folder / "bad.gguf").write_text("not a model at all, really not")
    first = scan()
    assert header_reads.call_count == len(first.entries) == 500
    away = folder.rename(folder.with_name("away"))
    assert scan() == ([], [folder])
    away.rename(folder)
    assert scan().entries == first.entries
    assert header_reads.call_count == 500
    write_small(folder / "bad.gguf")
    scan()
    assert header_reads.call_count == 501
    (cache_dir() / "library.json").write_text("{")
    assert len(scan().entries) == 500


@linux
def test_loops_pipes_and_unreadable_files_do_not_stop_it(folder):
    write_small(folder / "good.gguf")
    write_small(folder / "locked.gguf").chmod(0)
    (folder / "loop").symlink_to(folder)
    (folder / "self.gguf").symlink_to(folder / "self.gguf")
    (folder / "same.gguf").symlink_to(folder / "good.gguf")
    os.mkfifo(folder / "pipe.gguf")
    assert list(by_name()) == ["good", "locked"]


@linux
def test_nothing_in_a_store_is_trashed_by_any_way_in(folder):
    kept = write_small(Path.home() / ".lmstudio/models/pub/kept.gguf")
    (folder / "door").symlink_to(kept.parent)
    (folder / "alias.gguf").symlink_to(write_small(kept.with_name("no-extension")))
    shutil.copy(kept, write_small(folder / "moved/models--a--b/snapshots/1/moved.gguf"))
    places.add_folder(Path.home())
    found = by_name()
    assert list(found) == ["alias", "kept", "moved"]
    for entry in found.values():
        with pytest.raises(InputError, match="remove it there"):
            move_to_trash(entry)
        assert entry.path.exists()
