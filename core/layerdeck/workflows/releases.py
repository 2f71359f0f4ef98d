"""Listing builds, and installing, updating and removing the official releases."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from layerdeck.base.errors import InputError, LayerdeckError
from layerdeck.base.json_store import preferences
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.builds import find
from layerdeck.engine.builds.choice import advise, this_computer
from layerdeck.engine.builds.installed import Installed, find_installed, installed, uninstall
from layerdeck.engine.messages import FoundDevice

if TYPE_CHECKING:  # slow to import
    from layerdeck.base.web import Patience
    from layerdeck.engine.builds.install import Package, Report

BUILT_IN_NAME = "built-in"


class Listed(NamedTuple):
    name: str
    kind: str  # built-in, installed or own
    path: str
    version: str = ""
    devices: tuple[FoundDevice, ...] = ()
    problem: str = ""


class Outcome(NamedTuple):
    release: Installed
    text: str


def _describe(path: str) -> Listed:
    kind = "installed" if find_installed(path) else "own" if path else BUILT_IN_NAME
    entry = Listed(find.name_of(path) or BUILT_IN_NAME, kind, path)
    try:
        build = find.open_build(path)
        return entry._replace(version=build.version, devices=tuple(build.devices()))
    except LayerdeckError as error:
        return entry._replace(problem=str(error))


def list_builds() -> list[Listed]:
    """This starts each build, and contacts nothing."""
    return [_describe(path) for path in (BUILT_IN.path, *find.known_paths())]


def _install(
    package: "Package", report: "Report", patience: "Patience", unchecked: bool
) -> Outcome:
    from layerdeck.engine.builds.install import install

    if not unchecked and not all(asset.sha256 for asset in package.assets):
        raise InputError(
            f"{package.name} comes without a SHA-256, so it can't be checked before it is run. "
            "If you trust its source, add --unchecked to `layerdeck builds install`."
        )
    release = install(package, report, patience)
    return Outcome(release, f"Installed {release.name}.")


def _up_to_date(package: "Package") -> Outcome | None:
    variant = package.name.partition("-")[2]
    for release in installed():
        if release.name.partition("-")[2] == variant and release.number >= package.number:
            return Outcome(release, f"{release.name} is installed, and is up to date.")
    return None


def install_release(
    kind: str | None,
    report: "Report",
    on_wait: Callable[[str], object],
    tag: str = "",
    unchecked: bool = False,
) -> Outcome:
    """Without a kind, the one that suits this computer; without a tag, the stable release.

    If the kind that suits it doesn't work here, Vulkan is tried next.
    """
    from layerdeck.base.web import Patience
    from layerdeck.engine.builds.install import UnsuitableError, find_packages

    computer, patience = this_computer(), Patience(on_wait=on_wait)
    advised = advise(computer).backend
    kinds = [kind or advised]
    if kinds == [advised] and advised not in ("vulkan", "metal", "cpu"):
        kinds.append("vulkan")
    failures = []
    for wanted in kinds:
        report("Looking for the release", 0, 0)
        try:
            packages = find_packages(wanted, computer, tag)
        except UnsuitableError as error:
            failures.append(str(error))
            continue
        for package in packages:
            try:
                outcome = None if tag else _up_to_date(package)
                outcome = outcome or _install(package, report, patience, unchecked)
                return outcome._replace(text=" ".join((*failures, outcome.text)))
            except UnsuitableError as error:
                failures.append(str(error))
    raise InputError(f"{' '.join(failures)} Nothing was installed.")


def installed_backends() -> list[str]:
    return list(dict.fromkeys(release.backend for release in installed()))


def remove_build(name: str) -> str:
    """An installed release is deleted. The user's own build is only taken off the list."""
    if release := find_installed(name):
        uninstall(release)
        find.forget(str(release.server))
        return f"Removed {release.name}."
    for path in preferences.texts("servers"):
        if name and Path(name).absolute() in (Path(path), Path(path).parent):
            find.forget(path)
            return f"{path} is off the list. Its files were not touched."
    if name == BUILT_IN_NAME or name in find.known_paths():
        raise InputError(f"{name} was not installed or added here, so it can't be removed.")
    raise InputError(f"There is no build {name!r}; `layerdeck builds` lists them.")
