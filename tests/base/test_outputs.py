import os
import sys

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.files import MAX_TEXT_BYTES, make_folder
from layerdeck.base.outputs import change_output, save_output

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and owners")
WRITERS = {
    "whole": lambda path: save_output(path, "new", "plan"),
    "private": lambda path: save_output(path, "new", "plan", private=True),
    "merge": lambda path: change_output(path, lambda _: b"new"),
}
BINARIES = {
    "model": b"GGUF\x03\0\0\0",
    "program": b"\x7fELF\x02\x01\x01\0\0",
    "image": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "archive": b"PK\x03\x04\x14",
    "zeros": bytes(4096),
    "installer": b"#!/bin/sh\n" * 20_000 + b"\x1f\x8b\x08\0",
}


@pytest.fixture
def path(tmp_path):
    return make_folder(tmp_path / "mine") / "file"


@posix
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", BINARIES)
def test_a_binary_file_is_left_alone(path, kind, writer, link):
    path.write_bytes(BINARIES[kind])
    named = path.with_name("plan.toml") if link else path
    if link:
        link(path, named)
    with pytest.raises(InputError, match=r"is a (GGUF|binary) file"):
        WRITERS[writer](named)
    assert named.read_bytes() == path.read_bytes() == BINARIES[kind]
    assert set(path.parent.iterdir()) == {path, named}


def test_a_huge_text_is_left_alone(path):
    path.write_bytes(b"x" * (MAX_TEXT_BYTES + 9))
    with pytest.raises(InputError, match="too large"):
        save_output(path, "new", "plan")
    assert path.stat().st_size == MAX_TEXT_BYTES + 9


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1251"])
@pytest.mark.parametrize("writer", WRITERS)
def test_another_text_is_backed_up(path, writer, encoding):
    notes = "my заметки\r\n".encode(encoding)
    path.write_bytes(notes)
    assert WRITERS[writer](path).read_bytes() == notes
    assert path.read_text() == "new"


def test_a_backup_never_replaces_an_earlier_one(path):
    path.with_suffix(".bak").write_bytes(BINARIES["model"])
    for text in ("first", "second"):
        path.write_text(text)
        save_output(path, "new", "plan")
    kept = [path.with_suffix(suffix).read_bytes() for suffix in (".bak", ".bak1", ".bak2")]
    assert kept == [BINARIES["model"], b"first", b"second"]


def test_only_an_unchanged_output_of_the_same_kind_needs_no_backup(path):
    assert save_output(path, "one", "plan") is None
    assert save_output(path, "two", "plan") is None
    assert save_output(path, "three", "bash").read_text() == "two"
    path.write_text("three # edited")
    assert save_output(path, "four", "bash").read_text() == "three # edited"


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_stays_a_link(path, link):
    path.write_text("old")
    link(path, named := path.with_name("other"))
    assert change_output(named, lambda old: old + b" and new").read_text() == "old"
    assert path.read_text() == "old and new"
    assert named.samefile(path)


@posix
def test_a_key_is_never_written_into_a_file_that_others_share(path):
    path.write_text("old")
    os.link(path, named := path.with_name("other"))
    change_output(named, lambda _: b"--api-key new")
    assert (path.read_text(), named.stat().st_mode & 0o777) == ("old", 0o600)


@posix
def test_the_owner_and_mode_stay_and_the_backup_has_them_too(path):
    path.write_text("old")
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    before = path.stat()
    backup = change_output(path, lambda _: b"new")
    for after in (path.stat(), backup.stat()):
        assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
        assert after.st_mode == before.st_mode


def test_a_refused_change_leaves_nothing_behind(path):
    def refuse(_):
        raise InputError("No.")

    path.write_text("old")
    with pytest.raises(InputError):
        change_output(path, refuse)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
