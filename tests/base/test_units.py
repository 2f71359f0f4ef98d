import random

import pytest

from layerdeck.base import units
from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB, MIB


@pytest.mark.parametrize("text", ["24GiB", "24 GB", "24g", " 24576MiB ", "24,0 GiB", str(24 * GIB)])
def test_every_multiple_is_binary(text):
    assert units.parse_size(text) == 24 * GIB


@pytest.mark.parametrize("text", ["", "24", "1.5", "-1G", "1,024 MiB", "24 GiBs", "9999999999T"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(InputError):
        units.parse_size(text)


@pytest.mark.parametrize("size", [0, 1, 1024, MIB + 1, 3 * MIB, 47 * GIB // 2])
def test_exact_size_reads_back(size):
    assert units.parse_size(units.exact_size(size)) == size


def test_figures_read_as_people_write_them():
    assert units.parse_count("32k") == 32768
    assert [units.format_size(n) for n in (12, 3 * MIB // 2, 24 * GIB)] == [
        "12 B",
        "1.50 MiB",
        "24.0 GiB",
    ]
    assert [units.format_count(n) for n in (235e9, 3.3e9, 4e8)] == ["235B", "3.3B", "400M"]


def test_ranges_read_back():
    assert units.parse_ranges("0-2, 7, 9-13/2") == [0, 1, 2, 7, 9, 11, 13]
    rng = random.Random(0)
    for _ in range(100):
        numbers = sorted(rng.sample(range(60), rng.randint(1, 60)))
        assert units.parse_ranges(units.format_ranges(numbers)) == numbers


@pytest.mark.parametrize("text", ["", "5-2", "a", "1-", "0-9999"])
def test_bad_ranges_are_refused(text):
    with pytest.raises(InputError, match="not a layer range"):
        units.parse_ranges(text)
