import random
import re

import pytest

from layerdeck.base.errors import InputError
from layerdeck.model.samples import open_sample, skeleton_names
from layerdeck.plan.patterns import escape, numbers_pattern, tensors_pattern
from layerdeck.plan.regex import check_pattern, find_matches


def test_numbers_pattern_matches_exactly_its_numbers():
    rng = random.Random(0)
    for _ in range(200):
        first = rng.randrange(130)
        wanted = {*range(first, first + rng.randint(1, 120)), *rng.sample(range(250), 3)}
        pattern = re.compile(numbers_pattern(wanted))
        assert {n for n in range(300) if pattern.fullmatch(str(n))} == wanted


@pytest.mark.parametrize("name", skeleton_names())
def test_pattern_matches_exactly_the_wanted_tensors(name):
    model, rng = open_sample(name), random.Random(name)
    names = [tensor.name for tensor in model.tensors]
    stems = sorted({tensor.stem for tensor in model.tensors})
    for _ in range(10):
        chosen = rng.sample(stems, rng.randint(1, len(stems)))
        step = rng.randint(1, 3)
        wanted = {t for t in model.tensors if t.stem in chosen and (t.layer or 0) % step == 0}
        wanted |= set(rng.sample(model.tensors, rng.choice((0, 1, 30))))
        pattern = tensors_pattern(model, sorted(wanted, key=lambda t: t.index))
        assert set(find_matches(pattern, names)) == {tensor.index for tensor in wanted}
        assert pattern.startswith("^") and not set(pattern) & set(",=")


def test_odd_names_survive_escaping():
    name = r"a,b=c(d)\e.f*"
    assert not set(escape(name)) & set(",=")
    assert find_matches(escape(name), [name, name.replace(".", "x")]) == [0]


@pytest.mark.parametrize("pattern", ["*exps", "(a", "a)", "[a", "(?i)a", "(?<=a)b", "a\\", "[z-a]"])
def test_patterns_that_the_engine_rejects_are_refused(pattern):
    with pytest.raises(InputError, match="malformed"):
        check_pattern(pattern)


def test_pattern_that_would_hang_is_refused():
    with pytest.raises(InputError, match="backtracks"):
        find_matches("(.*)*x$", ["blk.10.ffn_gate_exps.weight"])
