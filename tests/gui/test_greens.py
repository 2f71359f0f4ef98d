"""Whatever changes between edits, every green in the window is a fresh process's verdict too."""

import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QLabel

from layerdeck.base.units import GIB
from layerdeck.engine.build import BUILT_IN
from layerdeck.hardware.machine import Machine, host
from layerdeck.plan.edits import change_settings
from layerdeck.plan.file import save_plan
from layerdeck.plan.remap import with_machine
from support.builds import listing_build, scripted_build
from support.companions import write_lora
from support.free_memory import limit_host
from support.planning import planned, sample

MODEL = "gpt-oss-20b"
SEEDS = range(int(os.environ.get("LAYERDECK_TEST_GREEN_SEEDS", 2)))
STEPS = 10
FRESH_PROCESS = """
import json, pathlib, sys
import layerdeck
from layerdeck.engine.builds.find import open_build
from layerdeck.hardware import host_memory
folder, build, *plans = sys.argv[1:]
host_memory.CGROUP_ROOT, host_memory.OWN_CGROUPS = pathlib.Path(folder), pathlib.Path(folder, "own")
with layerdeck.Sizer(build=open_build(build)) as sizer:
    print(json.dumps([sizer.size(layerdeck.load_plan(plan)).verdict.value for plan in plans]))
"""


@pytest.fixture
def fits_automatically():
    return True


class World:
    """The files, free memory, builds and flags, each of which is mostly as the plan needs it."""

    def __init__(self, app, programs, folder, monkeypatch, seed):
        self.app, self.folder, self.monkeypatch = app, folder, monkeypatch
        self.random, self.has_card = random.Random(seed), seed % 2 == 0
        self.lora = write_lora(folder / "lora.gguf", sample(MODEL), "attn_q")
        limit_host(monkeypatch, folder, 15 * GIB)
        if self.has_card:
            build, self.cards = listing_build(programs, folder)
            self.free_card(14000)
            self.builds, machine = [build, build, BUILT_IN], build.detect_machine()
        else:
            self.builds, machine = [BUILT_IN], Machine(host())
            for name, body in {"greedy": 'exec "$real" "$@" --swa-full', "dead": "exit 3"}.items():
                (folder / name).mkdir()
                self.builds.append(scripted_build(programs, folder / name, body))
        app.window.state.setup.use_build(self.builds[0])
        plan = with_machine(planned(MODEL, flags=f"--lora {self.lora}"), machine)[0]
        app.window.flows.files.adopt(plan, [])

    def free_card(self, mib):
        self.cards.write_text(f"  CUDA0: Some card (16000 MiB, {mib} MiB free)\n")

    def change(self):
        choice = self.random.choice
        kind = choice(["file", "host", "build", "flags", "card" if self.has_card else "host"])
        if kind == "file":
            self.lora.unlink(missing_ok=True)
            if rank := choice([16, 16, 16384, 0]):
                write_lora(self.lora, sample(MODEL), "attn_q", rank)
        elif kind == "host":
            limit_host(self.monkeypatch, self.folder, choice([4, 14, 15]) * GIB)
        elif kind == "card":
            self.free_card(choice([3000, 7000, 14000]))
        elif kind == "build":
            self.app.window.state.setup.use_build(choice(self.builds))
        else:
            flags = choice([(), (), ("--some-new-cache-mib", "9000")])
            self.app.document.edit(replace(self.app.plan, passthrough=flags), "Flags")

    def edit(self):
        app, before = self.app, self.app.plan
        kind = self.random.choice(["slide", "context", "undo", "return"])
        if kind == "slide":
            app.slide(self.random.randrange(25))
        elif kind == "context":
            context = self.random.choice([2048, 16384, 65536])
            app.document.edit(change_settings(app.plan, context=context), "Context")
        elif kind == "undo":
            app.document.step(forward=False)
        if app.plan == before:
            come_back(app)


def come_back(app):
    """As when the user returns from another program."""
    QApplication.instance().applicationStateChanged.emit(Qt.ApplicationState.ApplicationActive)


def rest(app):
    for _ in range(2):
        app.until(lambda: app.document.sized and not app.window.state.tasks.pending)
        app.qtbot.wait(250)
    app.idle()


def green_plans(app):
    """The plan that each green thing on screen speaks of."""
    place = app.space.place
    labels = app.window.findChildren(QLabel)
    greens = {}
    if any(label.property("tone") == "good" and label.isVisible() for label in labels):
        greens["labels"] = app.plan
    if any(label.text() == "This plan fits." and label.isVisible() for label in labels):
        greens["notes"] = app.plan
    if place.slider.slider.mark is not None and place.slider.slider.mark_tone == "good":
        greens["mark"] = app.window.state.slider.plan_maker()(place.slider.slider.mark)
    if (caption := place.context.caption.text()).endswith("tokens fit"):
        context = int(caption.split()[0].replace(",", ""))
        greens["chart"] = change_settings(app.plan, context=context)
    return greens


def fresh_verdicts(app, folder, plans):
    paths = [folder / f"{name}.toml" for name in plans]
    for plan, path in zip(plans.values(), paths, strict=True):
        save_plan(plan, path)
    build = app.window.state.setup.build.path
    output = subprocess.check_output([sys.executable, "-c", FRESH_PROCESS, folder, build, *paths])
    return dict(zip(plans, json.loads(output), strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_green_is_a_fresh_processs_verdict(app, programs, tmp_path, monkeypatch, seed):
    world = World(app, programs, tmp_path, monkeypatch, seed)
    rest(app)
    app.space.place.tabs.setCurrentIndex(app.space.place.tabs.count() - 1)  # the Memory tab
    seen_green, seen_verdicts = set(), set()
    for _ in range(STEPS):
        rest(app)
        greens = green_plans(app)
        verdicts = fresh_verdicts(app, tmp_path, greens | {"open": app.plan})
        assert verdicts.pop("open") == app.document.sized.verdict.value
        assert verdicts == dict.fromkeys(greens, "fits")
        seen_green |= greens.keys()
        seen_verdicts.add(app.document.sized.verdict)
        world.change()
        world.edit()
    assert seen_green == {"labels", "notes", "mark", "chart"}
    assert len(seen_verdicts) > 1
