import random
from dataclasses import replace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.model.samples import PREFIX, open_sample, skeleton_names
from layerdeck.plan.file import plan_from_text, plan_to_text, save_plan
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
    path.write_text("version = 99")
    with pytest.raises(InputError, match="newer"):
        load(path.read_text())
    with pytest.raises(InputError, match="newer"):
        save_plan(one_gpu, path)
    assert path.read_text() == "version = 99"
