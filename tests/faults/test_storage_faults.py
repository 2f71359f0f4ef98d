import os
import subprocess
import sys

import pytest

from layerdeck.base.files import data_dir
from layerdeck.base.json_store import preferences
from layerdeck.hardware.machine import Machine, host
from layerdeck.hardware.profiles import save_profile
from layerdeck.library.sources import load_plan
from layerdeck.plan.edits import new_plan
from layerdeck.plan.file import save_plan
from layerdeck.speed import records
from layerdeck.workflows.autosave import Autosave

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")
START = """
import os, signal, sys
from dataclasses import replace
import filelock
from layerdeck.base.errors import InputError
from layerdeck.base.json_store import preferences
from layerdeck.hardware.profiles import save_profile
from layerdeck.workflows.autosave import Autosave
from layerdeck.library.sources import load_plan
from layerdeck.plan.edits import set_cpu_experts
from layerdeck.plan.file import save_plan
from layerdeck.speed import records
path = sys.argv[1]
plan = set_cpu_experts(load_plan(path), 3)
result = lambda: records.Result("", plan.model.fingerprint, "", error="x")
"""
EVERY_WRITE = """
for write in (
    lambda: save_plan(plan, path),
    lambda: save_profile(replace(plan.machine, name="Mine")),
    lambda: preferences.set("key", "new"),
    lambda: records.keep(result()),
    Autosave().job(plan),
):
    try:
        write()
    except InputError as error:
        print(error)
"""


def start(script, path):
    command = [sys.executable, "-B", "-c", START + script, str(path)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock"}


@pytest.fixture
def saved(tiny):
    """A plan file, beside one of everything else that Layerdeck keeps."""
    plan = new_plan(tiny, Machine(host(), name="Mine"))
    save_profile(plan.machine)
    preferences.set("key", "old")
    records.keep(records.Result("", tiny.fingerprint, "", error="x"))
    Autosave().job(plan)()
    save_plan(plan, data_dir() / "plan.toml")
    return data_dir() / "plan.toml"


@posix
def test_a_full_disk_leaves_every_file_whole(saved):
    before = contents(data_dir())
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))"
    lines = start(full + EVERY_WRITE, saved).communicate()[0].splitlines()
    assert [line[:11] for line in lines] == ["Can't write"] * 5
    assert contents(data_dir()) == before


@posix
def test_a_read_only_folder_leaves_every_file_whole(saved):
    before = contents(data_dir())
    folders = [data_dir(), *(p for p in data_dir().iterdir() if p.is_dir())]
    # Root ignores permissions, so it turns into nobody, from inside pytest's private folder.
    humble = (
        "os.chdir(os.environ['LAYERDECK_HOME']); os.environ['LAYERDECK_HOME'] = '.'\n"
        "path = 'data/plan.toml'\n"
        "if os.getuid() == 0: os.setuid(65534)"
    )
    for folder in folders:
        folder.chmod(0o555)
    output = start(humble + EVERY_WRITE, saved).communicate()[0]
    for folder in folders:
        folder.chmod(0o755)
    if os.getuid() == 0 and "setuid" in output:
        pytest.skip("root can't change its user here")
    plan, *others = output.splitlines()
    assert "is read-only" in plan
    assert [line.lower().endswith("permission denied.") for line in others] == [True] * 4, output
    assert contents(data_dir()) == before


@posix
def test_a_kill_during_a_save_leaves_the_old_file_and_no_lock(saved):
    before = load_plan(saved)
    die = "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)\n"
    for write in (
        "save_plan(plan, path)",
        "preferences.set('key', 'new')",
        "Autosave().job(plan)()",
    ):
        child = start(die + write, saved)
        assert (child.communicate()[0], child.returncode) == ("", -9)
    assert (load_plan(saved), preferences.get("key", "")) == (before, "old")
    assert [load_plan(draft.path) for draft in Autosave().found()] == [before]
    preferences.set("key", "later")
    assert preferences.get("key", "") == "later"


@posix
@pytest.mark.parametrize(
    "write", ["save_plan(plan, path)", "preferences.set('key', 'new')", "Autosave().job(plan)()"]
)
def test_the_next_save_removes_what_a_killed_one_left(saved, write):
    die = "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)\n"
    for script, left in ((die + write, 1), (write, 0)):
        assert start(script, saved).communicate()[0] == ""
        assert len(list(data_dir().rglob("*.tmp"))) == left


def test_processes_that_write_at_once_lose_nothing(saved, tiny):
    script = (
        "drafts = Autosave()\n"
        "for n in range(15):\n"
        "    preferences.remember('recent', f'{os.getpid()} {n}')\n"
        "    records.keep(result()); drafts.job(plan)()"
    )
    children = [start(script, saved) for _ in range(3)]
    assert [child.communicate()[0] for child in children] == [""] * 3
    assert len(preferences.texts("recent")) == 45
    assert len(records.results_for(tiny)) == 1 + 45
    assert len(Autosave().found()) == 1 + 3
