"""Simulated builds: the pinned llama-server behind a script that changes what goes in or out."""

import shlex
import sys
from pathlib import Path

import pytest

from layerdeck.engine.build import Build
from layerdeck.engine.builds.find import open_build

TOO_LONG = 1 << 21  # a context whose cache, for the tiny model, a cramped build can't have


def scripted_build(programs: Path, folder: Path, body: str, help_edit: str = "") -> Build:
    """`body` is run for all but --help and --version, with the real server in $real."""
    if sys.platform == "win32":
        pytest.skip("needs a shell")
    script = folder / "llama-server"
    script.write_text(
        f"#!/bin/sh\nreal={shlex.quote(str(programs / 'llama-server'))}\n"
        f'case "$1" in --help|--version) "$real" "$1" | sed {shlex.quote(help_edit)}; exit;; esac\n'
        f"{body}\n"
    )
    script.chmod(0o755)
    return open_build(script)


def listing_build(programs: Path, folder: Path) -> tuple[Build, Path]:
    """One from before the fitter, which lists the cards that the returned file holds."""
    cards = folder / "cards"
    cards.touch()
    return scripted_build(programs, folder, f"cat {shlex.quote(str(cards))}", "/--fit/d"), cards


def stand_in_script(programs: Path, listing: str, at_run: str = "") -> str:
    """Shell code that prints these lines as its devices, and then computes on the real CPU."""
    real = shlex.quote(str(programs / "llama-server"))
    return (
        f'case "$*" in *--list-devices) printf "%s\\n" {shlex.quote(listing)}; exit;; '
        f'--help|--version) exec {real} "$@";; esac\n{at_run}\nexec {real} $(echo "$@" | '
        'sed -E "s/-dev [^ ]+/-dev none/; s/-ts [^ ]+//")'
    )


def cramped_build(programs: Path, folder: Path) -> Build:
    """One that may take 2 GiB, so that it really runs out of memory without harming the host."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the limit")
    return scripted_build(programs, folder, f'ulimit -v {2 << 20}; exec "$real" "$@"')


def newer_build(programs: Path, folder: Path, known_file: Path) -> Build:
    """One that loads any model, because it takes a file of the same shape in its place."""
    return scripted_build(programs, folder, f'exec "$real" "$@" -m {shlex.quote(str(known_file))}')


def with_unknown_architecture(known_file: Path, path: Path) -> Path:
    """A copy of the tiny model, whose architecture no engine knows."""
    path.write_bytes(known_file.read_bytes().replace(b"qwen2moe", b"qwen9moe"))
    return path
