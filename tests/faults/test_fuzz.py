"""A short seeded run of each fuzzer. benchmarks/fuzz.py runs them for long."""

from random import Random

import pytest

from layerdeck.base.errors import InputError
from layerdeck.formats.importing import read_import
from support.fuzzing import TARGETS


@pytest.mark.parametrize(("name", "count"), [("gguf", 400), ("commands", 100), ("logs", 300)])
def test_damaged_input_is_read_or_refused(name, count, tmp_path):
    target, rng, refused = TARGETS[name](tmp_path), Random(7), 0
    for _ in range(count):
        try:
            target.run(target.make(rng))
        except InputError:
            refused += 1
    assert 0 < refused < count * 0.9


def test_a_command_with_very_many_blank_lines_is_read():
    text = "models:\n  a:\n    cmd: |\n      llama-server" + "\n" * 100_000 + "      -m a.gguf\n"
    assert read_import(text)[0].flags.model == "a.gguf"
