import pytest

from layerdeck.model.samples import open_sample
from layerdeck.model.tiny import cached_tiny_model

DAMAGE = {
    "empty": lambda whole: b"",
    "cut": lambda whole: whole[:-1000],
    "header": lambda whole: b"JUNK" + whole[4:],
    "weights": lambda whole: whole[:-1000] + bytes(1000),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_sample_is_made_again(damage):
    path = cached_tiny_model()
    whole = path.read_bytes()
    path.write_bytes(DAMAGE[damage](whole))
    assert open_sample("tiny").tensors
    assert path.read_bytes() == whole


def test_a_whole_sample_is_left_alone():
    before = cached_tiny_model().stat()
    after = cached_tiny_model().stat()
    assert (before.st_ino, before.st_mtime_ns) == (after.st_ino, after.st_mtime_ns)
