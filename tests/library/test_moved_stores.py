import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from layerdeck.library.local import places
from layerdeck.library.local.scan import scan

DATA = {"darwin": "Library/Application Support", "win32": "."}.get(sys.platform, ".local/share")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def found():
    return [(entry.app, entry.name) for entry in scan().entries]


@pytest.fixture
def ollama_store(tmp_path, tiny_path):
    store, digest = tmp_path / "big disk", "a" * 64
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    put(store / "manifests/registry.ollama.ai/library/tiny/8b", json.dumps({"layers": [layer]}))
    (store / "blobs").mkdir()
    shutil.copy(tiny_path, store / f"blobs/sha256-{digest}")
    return store


def test_ollamas_app_tells_where_its_models_went(ollama_store):
    database = Path.home() / DATA / "Ollama/db.sqlite"
    put(database, "not a database")
    assert found() == []
    database.unlink()
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("CREATE TABLE settings (id INTEGER PRIMARY KEY, models TEXT)")
        connection.execute("INSERT INTO settings VALUES (1, ?)", [str(ollama_store)])
    before = database.read_bytes()
    assert found() == [("Ollama", "tiny:8b")]
    assert database.read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
@pytest.mark.parametrize("unit", ["ollama.service", "ollama.service.d/override.conf"])
@pytest.mark.parametrize(
    "line",
    [
        'Environment="OLLAMA_MODELS={}"',
        'Environment="unclosed\r\nEnvironment=A=1 \\\r\n  OLLAMA_MODELS="{}" \r',
    ],
)
def test_ollamas_service_tells_where_its_models_went(
    ollama_store, tmp_path, monkeypatch, unit, line
):
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.setattr(places, "_SYSTEM_UNITS", tmp_path / "units")
    put(tmp_path / "units" / unit, f"[Service]\n# Environment=OLLAMA_MODELS={tmp_path}\n")
    assert ("Ollama", "tiny:8b") not in found()
    put(tmp_path / "units" / unit, f"[Service]\n{line.format(ollama_store)}\n")
    assert ("Ollama", "tiny:8b") in found()


@pytest.mark.parametrize("folder", ["Jan", "jan.ai.app"])
def test_jans_moved_models_are_found_and_stay_its_own(tmp_path, tiny_path, folder):
    model = tmp_path / "elsewhere/llamacpp/models/tiny-jan/model.gguf"
    model.parent.mkdir(parents=True)
    shutil.copy(tiny_path, model)
    settings = Path.home() / DATA / folder / "settings.json"
    put(settings, '{"data_folder": 7}')
    assert found() == []
    put(settings, json.dumps({"data_folder": str(tmp_path / "elsewhere")}))
    assert found() == [("Jan", "tiny-jan")]
    assert places.store_owner(model) == "Jan"
