import json

from layerdeck.cli import execute

SOURCE = ["sample:gpt-oss-20b", "--device", "CUDA0=8GiB", "--device", "CPU=32GiB"]


def run(capsys, *arguments, status=0):
    assert execute([*arguments[:1], "--json", *arguments[1:]]) == status
    return json.loads(capsys.readouterr().out)


def cpu_experts(report):
    return sum("_exps.weight" in name and on == "CPU" for name, on in report["tensors"].items())


def test_its_arguments_and_its_saved_plan_give_the_same_figures(capsys, tmp_path):
    saved = str(tmp_path / "fitted.toml")
    fitted = run(capsys, "fit", *SOURCE, "--save", saved, "--", "-c", "8192")
    assert all(device["fits"] for device in fitted["devices"])
    assert 0 < cpu_experts(fitted) < 72
    for again in (run(capsys, "plan", saved), run(capsys, "plan", *SOURCE, "--", *fitted["args"])):
        assert (again["buffers"], again["tensors"]) == (fitted["buffers"], fitted["tensors"])


def test_rules_are_pins_and_the_slider_is_not(capsys):
    rule = ["--", "-c", "8192", "-ot", "exps=CPU"]
    assert cpu_experts(run(capsys, "fit", *SOURCE, *rule)) == 72
    assert cpu_experts(run(capsys, "fit", *SOURCE, "--unpin", *rule)) < 72
    assert cpu_experts(run(capsys, "fit", *SOURCE, "--", "-c", "8192", "-cmoe")) < 72
    at_home = run(capsys, "fit", *SOURCE, "--", "-c", "8192", "-ot", r"blk\.0\.=CUDA0")
    assert at_home["tensors"]["blk.0.ffn_up_exps.weight"] == "CUDA0"


def test_nothing_fits_is_status_one_with_the_shortfall(capsys):
    report = run(capsys, "fit", "sample:Kimi", *SOURCE[1:], "--", "-c", "4096", status=1)
    assert any("Nothing fits" in note["text"] for note in report["notes"])


def test_paging_is_offered_and_taken_only_when_asked_for(capsys, tmp_path):
    saved = tmp_path / "paged.toml"
    small = [*SOURCE[:3], "--device", "CPU=3GiB", "--save", str(saved)]
    refused = run(capsys, "fit", *small, "--", "-c", "8192", status=1)
    assert any("--allow-paging" in note["text"] for note in refused["notes"])
    assert (refused["paged"], saved.exists()) == (0, False)
    paged = run(capsys, "fit", *small, "--allow-paging", "--", "-c", "8192")
    assert paged["paged"] > 0 and paged["verdict"] == "over" and saved.exists()
    assert {d["name"]: d["fits"] for d in paged["devices"]} == {"CUDA0": True, "CPU": False}
    assert any("from disk" in note["text"] for note in paged["notes"])


def test_the_chosen_build_sizes_what_plan_and_fit_print(capsys, programs, tiny_path):
    source = [str(tiny_path), "--server", str(programs), "--device", "CPU=32GiB"]
    for command in ("plan", "fit"):
        report = run(capsys, command, *source)
        assert (report["verdict"], report["sized_by"]) == ("fits", str(programs / "llama-server"))
