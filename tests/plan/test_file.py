import random
import sys
import tomllib
from dataclasses import make_dataclass, replace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.model.samples import PREFIX, open_sample, skeleton_names
from layerdeck.plan import file
from layerdeck.plan.file import plan_from_text, plan_to_text, save_plan
from layerdeck.plan.settings import NAMES, Settings
from support.plans import random_plan


def load(text):
    return plan_from_text(text, "p.toml", lambda source: open_sample(source.removeprefix(PREFIX)))


@pytest.mark.parametrize("name", skeleton_names())
def test_random_plans_read_back_equal(name, machine):
    model, rng = open_sample(name), random.Random(name)
    for _ in range(5):
        plan = random_plan(model, machine, rng)
        assert load(plan_to_text(plan)) == (plan, [])


def test_flags_and_variables_keep_their_text(one_gpu, tmp_path):
    odd = 'a "b"\n\\e \x1b $HOME 模型'
    plan = replace(one_gpu, passthrough=("--alias", odd), env=(("Mixed_Case", odd),))
    save_plan(plan, tmp_path / "p.toml")
    assert load((tmp_path / "p.toml").read_text(encoding="utf-8")) == (plan, [])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("cpu_experts = 0", "cpu_expert = 0", "did you mean cpu_experts"),
        ("cpu_experts = 0", "cpu_experts = -1", "negative"),
        ('split_mode = "layer"', 'split_mode = "all"', "layer, row, tensor"),
        ("stages =", "slots =", "did you mean stages"),
        ("context = 0", 'context = "lots"', "not a whole number"),
        ('device = "CUDA0"', 'device = "CUDA9"', "no device 'CUDA9'"),
    ],
)
def test_a_mistake_is_named_with_its_line(one_gpu, old, new, cause):
    text = plan_to_text(one_gpu)
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(InputError, match=f"p.toml, line {line}: .*{cause}"):
        load(text.replace(old, new))


@pytest.mark.parametrize(("text", "cause"), [("= =", "not valid TOML"), ("a = 1", "no version")])
def test_other_text_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_newer_file_is_neither_read_nor_overwritten(one_gpu, tmp_path):
    path = tmp_path / "p.toml"
    path.write_text("version = 4")
    with pytest.raises(InputError, match="newer"):
        load(path.read_text())
    with pytest.raises(InputError, match="newer"):
        save_plan(one_gpu, path)
    assert path.read_text() == "version = 4"


def test_the_flags_are_checked_on_the_finished_plan(one_gpu):
    plan = replace(one_gpu, passthrough=("--jinja",))
    text = plan_to_text(plan)

    def drop(finished):
        assert finished == plan
        return one_gpu, ["Dropped."]

    def refuse(_):
        raise InputError("Not here.")

    assert plan_from_text(text, "p.toml", lambda _: plan.model, drop) == (one_gpu, ["Dropped."])
    line = text[: text.index("flags =")].count("\n") + 1
    with pytest.raises(InputError, match=f"p.toml, line {line}: flags: Not here"):
        plan_from_text(text, "p.toml", lambda _: plan.model, refuse)


@pytest.fixture
def wider_settings(monkeypatch):
    """Settings with a field of every kind that the file must be able to hold."""
    defaults = {"api_key": "", "words": (), "share": None, "unset": None}
    fields = [(name, object, value) for name, value in defaults.items()]
    wider = make_dataclass("Wider", fields, bases=(Settings,), frozen=True)
    monkeypatch.setattr(file, "NAMES", (*NAMES, *defaults))
    monkeypatch.setattr(file, "DEFAULTS", wider())
    return wider


def test_every_kind_of_setting_is_written(one_gpu, wider_settings):
    plan = replace(one_gpu, settings=wider_settings(words=("a", "b"), share=0.5))
    written = tomllib.loads(plan_to_text(plan))["settings"]
    assert written == {"context": 0, "words": ["a", "b"], "share": 0.5}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(("key", "mode"), [("", 0o644), ("secret", 0o600)])
def test_a_plan_with_a_key_is_its_owners_alone(one_gpu, wider_settings, key, mode, tmp_path):
    path = tmp_path / "p.toml"
    path.touch()
    path.chmod(0o644)
    save_plan(replace(one_gpu, settings=wider_settings(api_key=key)), path)
    assert path.stat().st_mode & 0o777 == mode
