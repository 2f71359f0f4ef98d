"""Unsaved plans, kept as they change so that closing or a crash loses nothing."""

import itertools
import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.files import data_dir, stamp, write_atomically
from layerdeck.base.folders import alone_with, private_folder
from layerdeck.plan.file import plan_to_text
from layerdeck.plan.plan import Plan


class UnsavedPlan(NamedTuple):
    path: Path
    title: str


class Autosave:
    """One file for each plan that a window has edited, so two windows never share one."""

    def __init__(self) -> None:
        self._folder = data_dir() / "unsaved"
        self._lock = threading.Lock()
        self._tickets = itertools.count()
        self._written = -1
        self.begin()

    def begin(self, resumed: Path | None = None) -> None:
        """Leave the last plan's file as it is, and start the next one's.

        A resumed file gives way to the new one, unless another window has written it since.
        """
        self._key = secrets.token_hex(4)
        self._resumed = {resumed: stamp(resumed)} if resumed else {}

    def holds(self, path: Path) -> bool:
        return path.parent.resolve() == self._folder.resolve()

    def write(self, plan: Plan, path: Path) -> None:
        private_folder(self._folder)
        with alone_with(path):
            write_atomically(path, plan_to_text(plan), private=True)

    def job(self, plan: Plan | None) -> Callable[[], None]:
        """Work for any thread that keeps the plan or, for None, drops its file."""
        key, resumed, ticket = self._key, self._resumed, next(self._tickets)

        def keep() -> None:
            with self._lock:
                if ticket < self._written:
                    return
                self._written = ticket
                name = re.sub(r"[^\w. -]", "_", plan.model.name)[:60] if plan else ""
                path = self._folder / f"{name} {key}.toml"
                if plan:
                    self.write(plan, path)
                outdated = [old for old in self._folder.glob(f"* {key}.toml") if old != path]
                outdated += [old for old, seen in resumed.items() if stamp(old) == seen]
                for old in outdated:
                    with suppress(OSError):
                        old.unlink()

        return keep

    def found(self) -> list[UnsavedPlan]:
        """The newest first."""
        dated = []
        for path in self._folder.glob("*.toml"):
            with suppress(OSError):
                dated.append((path.stat().st_mtime, path))
        return [
            UnsavedPlan(
                path, f"{path.stem[:-9]}, {time.strftime('%d %b %H:%M', time.localtime(when))}"
            )
            for when, path in sorted(dated, reverse=True)
        ]
