"""The real program, with output that can't be written and with Ctrl+C at its start."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a shell and /dev/full")
INTERRUPTED_IMPORT = """
import runpy, signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
runpy.run_module("layerdeck", run_name="__main__")
"""


def run(line, **options):
    command = ["sh", "-c", f'"$0" -m layerdeck {line}', sys.executable]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)
    return done.returncode, done.stderr


@pytest.mark.parametrize("command", ["--help", "inspect sample:gpt-oss-20b --json"])
@pytest.mark.parametrize(
    ("redirection", "reason"),
    [(">/dev/full", "no space left on device"), (">&-", "bad file descriptor")],
)
def test_output_that_cannot_be_written_gets_one_line(command, redirection, reason):
    assert run(f"{command} {redirection}") == (1, f"layerdeck: Can't write the output: {reason}.\n")


def test_a_reader_that_has_left_gets_no_message():
    reading, writing = os.pipe()
    os.close(reading)
    assert run("inspect sample:gpt-oss-20b", stdout=writing) == (1, "")
    os.close(writing)


@pytest.mark.parametrize("redirection", ["2>/dev/full", "<&- >&- 2>&-"])
def test_the_status_survives_when_nothing_can_be_said(redirection):
    assert run(f"inspect missing.gguf {redirection}") == (2, "")


@pytest.mark.parametrize("module", ["click", "layerdeck.plan.plan", "numpy"])
def test_ctrl_c_during_an_import_is_quiet(module):
    script = INTERRUPTED_IMPORT.format(module=module)
    command = [sys.executable, "-c", script, "inspect", "sample:tiny"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (130, "")
