"""Corners of C++ regexes. The answers are those of std::regex_search in libstdc++ 12."""

import pytest

from layerdeck.base.errors import InputError
from layerdeck.plan.regex import find_matches

NAMES = ["blk.0.attn_q.weight", "blk.12.ffn_up_exps.weight", "Ab]{1}", "bb", "é"]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("é?", [4]),
        ("^..$", [3, 4]),
        ("[[=a=]]", [0, 2]),
        ("[]", []),
        ("^[^]b", [2, 3]),
        (r"(b)\1", [3]),
        (r"\cb\x62", [3]),
        ("b]", [2]),
        (r"\.\d{1}{2}\.", [1]),
    ],
)
def test_matches_are_the_engines(pattern, matches):
    assert find_matches(pattern, NAMES) == matches


@pytest.mark.parametrize("pattern", ["*exps", "(?i)a", "(?<=a)b", "a{,2}", "a{2,1}", r"[\d-a]"])
def test_what_the_engine_refuses_is_refused(pattern):
    with pytest.raises(InputError, match="malformed"):
        find_matches(pattern, NAMES)


@pytest.mark.parametrize("pattern", ["(.*)*x", "(.|.)+x", ".*" * 12 + "x", r"(\w+\.?)+x$"])
def test_a_pattern_that_would_hang_the_engine_is_refused(pattern):
    with pytest.raises(InputError, match="would hang"):
        find_matches(pattern, NAMES)
