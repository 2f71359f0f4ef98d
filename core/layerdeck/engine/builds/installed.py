"""The releases that Layerdeck has installed: one folder each, named like b11480-cuda-12.4."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.files import data_dir, unused_path

_NAME = re.compile(r"b(?P<number>[0-9]{1,9})-(?P<backend>[a-z]+)[\w.-]*")
UNFINISHED = ".unfinished-"  # starts the name of a folder that is being filled or emptied


class Installed(NamedTuple):
    name: str
    number: int
    backend: str
    server: Path


def builds_folder() -> Path:
    return data_dir().absolute() / "builds"


def server_in(folder: Path) -> Path | None:
    programs = (folder / name for name in ("llama-server", "llama-server.exe", "bin/llama-server"))
    return next((program for program in programs if program.is_file()), None)


def installed() -> list[Installed]:
    """The newest first."""
    found = []
    with suppress(OSError):
        for folder in sorted(builds_folder().iterdir()):
            if (named := _NAME.fullmatch(folder.name)) and (server := server_in(folder)):
                found.append(Installed(folder.name, int(named["number"]), named["backend"], server))
    return sorted(found, key=lambda release: -release.number)


def find_installed(name_or_path: str) -> Installed | None:
    return next((r for r in installed() if name_or_path in (r.name, str(r.server))), None)


def uninstall(release: Installed) -> None:
    """The folder is renamed first, so that a failure leaves the release either whole or gone."""
    leaving = unused_path(builds_folder() / f"{UNFINISHED}{release.name}")
    try:
        (builds_folder() / release.name).rename(leaving)
    except OSError as error:
        raise InputError(
            f"Can't remove {release.name}: {os_reason(error)}. Is it still running?"
        ) from None
    shutil.rmtree(leaving, ignore_errors=True)
