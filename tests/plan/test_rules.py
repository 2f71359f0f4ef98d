import pytest

from layerdeck.formats.llamacpp.parse import parse_rules
from layerdeck.model.samples import open_sample
from layerdeck.plan.rules import inspect_rules
from layerdeck.plan.spec import Override

GLM = open_sample("GLM")


def inspect(text):
    return inspect_rules(parse_rules(text, []), GLM)


@pytest.mark.parametrize(
    ("rules", "mistake"),
    [
        (r"[21|22]\.ffn_.*_exps=CPU", "not a list"),
        (r"blk\.[0-12]\.ffn_.*_exps=CPU", "not the layers 0 to 12"),
        (r"blk\.2=CPU", "takes 2, 20-29"),
        ("exp=CPU", "shared experts"),
        ("ffn.*=CPU", "router"),
        ("output.weight=CPU", "attn_output.weight"),
        (r"exps=CPU,blk\.4\..*exps=CUDA0", "loses all its tensors to the earlier exps=CPU"),
        (r"exps=CPU,blk\.4\.=CUDA0", "loses 3 tensors"),
        ("ffn_exps=CPU", "matches nothing"),
    ],
)
def test_known_mistakes_are_named(rules, mistake):
    assert mistake in " ".join(inspect(rules)[-1].mistakes)


@pytest.mark.parametrize(
    "rules",
    [
        r"blk\.(21|22)\.ffn_.*_exps=CUDA0,exps=CPU",
        r"blk\.[0-9]\.=CUDA0,exps=CPU",
        r"^output\.weight=CPU",
    ],
)
def test_sound_rules_draw_no_remark(rules):
    assert [report.mistakes for report in inspect(rules)] == [()] * rules.count("=")


def test_the_first_match_wins():
    narrow, broad = inspect(r"blk\.4\.ffn_up_exps=CUDA0,exps=CPU")
    assert broad.lost == narrow.won == {GLM.by_name["blk.4.ffn_up_exps.weight"].index}
    assert len(broad.won) == 46 * 3 - 1


def test_a_leading_space_is_caught():
    assert "space" in inspect_rules([Override(" exps", "CPU")], GLM)[0].mistakes[0]
