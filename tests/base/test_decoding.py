"""Text as editors and Windows shells save it."""

import gzip
import random

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.files import MAX_TEXT_BYTES, decode_text, edit_text

TEXTS = (
    'version = 1\n[[machine.devices]]\nname = "CUDA0"\n',
    "load_tensors: CUDA0 model buffer size = 1234.56 MiB\n" * 40,
    # These starts mislead detectors, which take them for a declaration or a binary format.
    "# coding: latin-1\n",
    '<?xml version="1.0" encoding="koi8-r"?>\n',
    "BM=2 llama-server\n",
)
WESTERN = ("é", "Büro", "“x”", "–", "€", "\xa0", "\x1b[32m", "\x1b(B", "\b", "+AGE-")
WIDE = (*WESTERN, "模型", "😀", "модель", "█▓▒", "\u200b")
UNICODE = ("utf-8", "utf-16-le", "utf-16-be")


def odd_texts(pieces):
    rng = random.Random(0)
    for _ in range(300):
        text = rng.choice(TEXTS)[: rng.choice((2, 5, 30, None))]
        for _ in range(rng.choice((0, 1, 1, 20))):
            place = rng.randint(1, len(text))
            text = text[:place] + rng.choice(pieces) + text[place:]
        yield text


def ordinary_texts(pieces):
    """Without a mark, an encoding other than UTF-8 shows only in a text of some length."""
    return [
        text[:place] + piece + text[place:]
        for text in TEXTS
        for piece in pieces
        if min(piece) >= " "
        for place in (1, 9, len(text))
    ]


def test_utf8_is_never_taken_for_another_encoding():
    for text in odd_texts(WIDE):
        assert decode_text(text.encode(), "x") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_read(encoding):
    for text in ordinary_texts(WIDE):
        assert decode_text(text.encode(encoding), "x") == text


@pytest.mark.parametrize("encoding", [*UNICODE, "utf-32-le", "utf-32-be"])
def test_unicode_with_a_mark_is_read(encoding, caplog):
    for text in ("", *odd_texts(WIDE)):
        assert decode_text(f"\ufeff{text}".encode(encoding), "x") == text
    assert not caplog.records


def test_windows_text_is_read():
    for text in ordinary_texts(WESTERN):
        assert decode_text(text.replace("\n", "\r\n").encode("cp1252"), "x") == text


def test_an_empty_file_is_read_without_a_warning(caplog):
    assert decode_text(b"", "x") == ""
    assert not caplog.records


def test_a_comment_in_another_code_page_leaves_the_rest_readable():
    assert decode_text("# 、模型\na = 1".encode("shift-jis"), "x").endswith("\na = 1")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_the_largest_file_is_read(encoding):
    data = b"a" * (MAX_TEXT_BYTES - 2) + "é".encode(encoding)
    assert decode_text(data, "x")[-2:] == "aé"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GGUF\3\0\0\0", "is not a text file"),
        (bytes(64), "is not a text file"),
        (gzip.compress(b"version = 1", mtime=0), "is not a text file"),
        ("cut short".encode("utf-16")[:-1], "is not valid UTF-16"),
    ],
)
def test_other_bytes_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        decode_text(data, "x")


def test_a_line_that_windows_added_to_a_marked_file_is_read():
    assert decode_text(b"\xef\xbb\xbfcaf\xe9 au lait", "x") == "café au lait"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", UNICODE)
def test_an_edit_keeps_the_encoding_the_mark_and_the_line_ends(encoding, mark):
    old = f"{mark}# Büro\r\nmodel = a.gguf\r"
    edited = edit_text(old.encode(encoding), lambda text: f"# 模型\n{text}")
    assert edited == old.replace("#", "# 模型\n#").encode(encoding)


@pytest.mark.parametrize("old", [b"a = 1\n", "; модели\n".encode("cp1251"), b"; \x81\xe9\n"])
def test_an_edit_keeps_a_code_pages_bytes_and_adds_utf8(old):
    assert edit_text(old, lambda text: f"{text}m = Büro") == old + "m = Büro".encode()
