import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from layerdeck.base.errors import CancelledError, InputError
from layerdeck.base.web import Patience
from layerdeck.cli import execute
from layerdeck.library.hub import download as downloading
from layerdeck.library.hub.cache import bytes_present, cache_folder
from layerdeck.library.hub.client import use_token
from layerdeck.library.hub.names import Address, choose, parse_address
from layerdeck.library.hub.quants import find_quant, list_quants
from layerdeck.library.sources import open_model
from layerdeck.model.samples import skeleton_names
from layerdeck.model.shards import open_file
from support.hub import serving
from support.skeletons import write_skeleton

SOURCE = "hf:o/tiny:Q8_0"


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny_path):
    with serving(monkeypatch, tmp_path) as hub:
        names = ("tiny-Q8_0.gguf", "other/tiny-Q8_0.gguf", "mmproj-F16.gguf")
        hub.add("o/tiny", {names[0]: tiny_path, names[2]: tiny_path})
        hub.add("o/twins", dict.fromkeys(names, tiny_path))
        yield hub


def download(wanted, progress=lambda _: None, patience=None):
    return downloading.download(wanted, progress, patience or Patience())


def quant(source=SOURCE):
    return find_quant(parse_address(source))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("hf:o/r", ""),
        ("hf:o/r:Q4_0", "Q4_0"),
        ("hf.co/o/r:Q4_0", "Q4_0"),
        ("https://huggingface.co/o/r/tree/main", ""),
        ("https://huggingface.co/o/r/resolve/main/a/b%20c.gguf?download=true", "a/b c.gguf"),
    ],
)
def test_addresses(text, wanted):
    assert parse_address(text) == Address("o/r", wanted)


@pytest.mark.parametrize("text", ["hf:", "hf:o", "hf:../r", "hf:o/r/x", "hf.co/o/r/tree/dev"])
def test_bad_addresses(text):
    with pytest.raises(InputError):
        parse_address(text)


def test_a_relative_path_is_never_taken_for_a_link(hub):
    with pytest.raises(InputError, match="does not exist"):
        open_model("hf.co/o/tiny")
    assert open_model("https://hf.co/o/tiny").source == SOURCE


def test_quants_are_chosen_as_llama_cpp_chooses_them():
    paths = ["mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf"]
    assert [choose(paths[:n], "") for n in (5, 4, 3, 1)] == [paths[4], paths[3], paths[1], None]
    assert choose(paths, "f16") == "m-F16.gguf"


def test_kimi_opens_from_its_headers(hub, tmp_path):
    first = write_skeleton(next(n for n in skeleton_names() if "Kimi-K2" in n), tmp_path / "kimi")
    hub.add("o/kimi", {f"folder/{file.name}": file for file in first.parent.iterdir()})
    model, local = open_model("hf:o/kimi"), open_file(first)
    assert len(local.files) == 13
    assert (model.fingerprint, model.files) == (local.fingerprint, ())
    assert hub.sent < 30_000_000
    with pytest.raises(InputError, match="missing from"):
        del hub.repositories["o/kimi"][f"folder/{max(first.parent.iterdir()).name}"]
        open_model("hf:o/kimi")


def test_a_cancelled_download_resumes_to_the_same_bytes(hub, tiny_path):
    def cancel_halfway(done):
        if done > tiny_path.stat().st_size // 2:
            raise CancelledError

    with pytest.raises(CancelledError):
        download(quant(), cancel_halfway)
    kept = bytes_present(quant().files[0])
    assert download(quant()).read_bytes() == tiny_path.read_bytes()
    assert hub.starts == [0, kept]
    assert kept > 0


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_broken_download_carries_on(hub, tiny_path, ignores_ranges):
    hub.breaks_at = 100_000
    with pytest.raises(InputError, match="can't be reached"):
        download(quant(), patience=Patience(pauses=(0,)))
    hub.breaks_at, hub.ignores_ranges = None, ignores_ranges
    assert download(quant()).read_bytes() == tiny_path.read_bytes()
    assert hub.starts[-1] == (0 if ignores_ranges else 100_000)


def test_the_command_fills_the_shared_cache_and_the_copy_opens_offline(hub, capsys):
    assert execute(["download", SOURCE]) == 0
    path = capsys.readouterr().out.strip()
    assert try_to_load_from_cache("o/tiny", "tiny-Q8_0.gguf", cache_folder()) == path
    hub.close()
    assert open_model(SOURCE).files == open_model("hf:o/tiny").files == (path,)
    with pytest.raises(InputError, match="online"):
        open_model("hf:o/twins")


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "token"), (403, "terms"), (404, "not found"), (429, "limiting"), (500, "error 500")],
)
def test_each_refusal_has_its_own_message(hub, status, words):
    hub.status = status
    with pytest.raises(InputError, match=words):
        open_model(SOURCE)


def test_a_server_that_ignores_ranges_is_named(hub):
    hub.ignores_ranges = True
    with pytest.raises(InputError, match="ignores range"):
        open_model(SOURCE)


def test_a_token_goes_to_the_hub_alone(hub, monkeypatch):
    hub.token = "hf_made_up"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    open_model(SOURCE)
    download(quant())
    assert hub.storage_tokens == {None}


def test_names_from_the_server_stay_inside_the_cache(hub, tiny_path):
    names = ("../../../x.gguf", "/x.gguf", "..\\x.gguf", "C:x.gguf", "good.gguf")
    hub.add("o/odd", dict.fromkeys(names, tiny_path))
    assert [found.label for found in list_quants(Address("o/odd"))[0]] == ["good.gguf"]
    hub.commit = "../.."
    with pytest.raises(InputError, match="can't be read"):
        quant()


def test_damage_and_a_full_disk_are_refused(hub, tiny_path, monkeypatch):
    hub.digests[tiny_path] = "0" * 64
    with pytest.raises(InputError, match="damaged"):
        download(quant())
    full = shutil.disk_usage(tiny_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(InputError, match="make room"):
        download(quant())


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("hf:o/tiny", ["-hf", "o/tiny:Q8_0"]),
        ("hf:o/twins:tiny-Q8_0.gguf", ["-hf", "o/twins", "-hff", "tiny-Q8_0.gguf"]),
    ],
)
def test_exports_name_the_model_as_llama_server_takes_it(hub, capsys, source, words):
    assert execute(["export", source, "--device", "CUDA0=8GiB", "--to", "args"]) == 0
    assert json.loads(capsys.readouterr().out)[: len(words)] == words


def test_the_command_waits_for_a_busy_hub_and_says_so(hub, tiny_path, capsys):
    hub.front.failures = [(503, {}), None, (429, {"Retry_After": 1})]
    assert execute(["download", SOURCE]) == 0
    out, err = capsys.readouterr()
    assert Path(out.strip()).read_bytes() == tiny_path.read_bytes()
    assert "error 503" in err and "limiting" in err and err.count("Trying again in 1 s") == 2


def test_opening_outlasts_a_short_fault(hub):
    hub.storage.failures = [(503, {})]
    assert open_model(SOURCE).tensors


def test_offline_mode_is_not_waited_out(hub, monkeypatch):
    wanted, waits = quant(), []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        download(wanted, patience=Patience(on_wait=waits.append))
    assert not waits


def test_only_a_typed_token_is_sent_where_the_user_forbids_implicit_ones(hub, monkeypatch):
    hub.token = "hf_made_up"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    with pytest.raises(InputError, match="only a typed one"):
        quant()
    use_token(hub.token)
    assert quant().files


def test_masked_hashes_ask_for_a_token(hub, tiny_path):
    hub.digests[tiny_path] = "*" * 64
    with pytest.raises(InputError, match="gated"):
        open_model(SOURCE)


def test_llama_cpps_own_cache_gets_downloads_and_earlier_ones_are_still_found(
    hub, tmp_path, monkeypatch
):
    assert execute(["download", SOURCE]) == 0
    earlier = open_model(SOURCE).files
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "own"))
    assert open_model(SOURCE).files == earlier and cache_folder() == tmp_path / "own"
