import json
import shutil

from layerdeck.cli import execute


def listed(capsys, *arguments):
    capsys.readouterr()
    assert execute(["models", "--json", "--device", "CUDA0=8GiB", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)


def test_folders_are_added_listed_and_removed(capsys, tmp_path, tiny_path):
    folder, plan = tmp_path / "models", tmp_path / "mine.toml"
    folder.mkdir()
    model = shutil.copy(tiny_path, folder)
    assert listed(capsys) == []
    assert execute(["plan", model, "--device", "CUDA0=8GiB", "--save", str(plan)]) == 0
    (entry,) = listed(capsys, "--add-folder", folder)
    assert (entry["name"], entry["path"]) == ("tiny", model)
    assert entry["bytes"] == tiny_path.stat().st_size
    assert (entry["plans"], entry["fit_by_weights"]) == ([str(plan.resolve())], "devices")
    assert execute(["models"]) == 0
    assert model in capsys.readouterr().out
    assert listed(capsys, "--search", "other") == []
    assert listed(capsys, "--remove-folder", folder) == []


def test_a_wrong_folder_is_bad_input(capsys, tmp_path):
    for option in ("--add-folder", "--remove-folder"):
        assert execute(["models", option, str(tmp_path / "nowhere")]) == 2
        assert "nowhere" in capsys.readouterr().err
