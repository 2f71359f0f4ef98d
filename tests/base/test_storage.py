import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.files import decode_text, make_folder, write_atomically
from layerdeck.base.json_store import Store


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_text_is_read_as_editors_save_it(encoding):
    assert decode_text("café\r\nau lait".encode(encoding), "x") == "café\nau lait"


def test_replacing_a_file_leaves_no_draft(tmp_path):
    path = make_folder(tmp_path / "plans") / "plan.toml"
    write_atomically(path, "old")
    write_atomically(path, "new")
    assert path.read_text() == "new"
    assert list(path.parent.iterdir()) == [path]


def test_failed_write_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"Can't write .*plan\.toml"):
        write_atomically(tmp_path / "absent" / "plan.toml", "text")


def test_damaged_store_is_set_aside():
    store = Store("example")
    make_folder(store.path.parent)
    store.path.write_text("{ half")
    for item in "aba":
        store.remember("recent", item)
    assert store.texts("recent") == ["a", "b"]
    assert store.path.with_suffix(".damaged").read_text() == "{ half"


def test_newer_store_is_left_alone():
    Store("example", version=2).set("key", 1)
    with pytest.raises(InputError, match="newer"):
        Store("example").set("key", 2)
    assert Store("example").get("key", 0) == 1
