"""Installs an official release of llama.cpp, whole or not at all. It is slow to import."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.files import cache_dir, make_folder
from layerdeck.base.transfer import Remote, transfer
from layerdeck.base.web import Patience, StatusError
from layerdeck.engine.builds.archives import unpack
from layerdeck.engine.builds.choice import TITLES, Computer, choose_archives
from layerdeck.engine.builds.installed import (
    UNFINISHED,
    Installed,
    builds_folder,
    find_installed,
    server_in,
)
from layerdeck.engine.builds.releases import Asset, releases
from layerdeck.engine.process.programs import list_devices, read_dialect

# It is told what is going on, the bytes that are done and the bytes in all. It raises to cancel.
Report = Callable[[str, int, int], object]
_RUNTIME = "cudart-"


class Package(NamedTuple):
    """All the files of one release that one computer needs."""

    name: str
    number: int
    backend: str
    assets: tuple[Asset, ...]

    @property
    def size(self) -> int:
        return sum(asset.size for asset in self.assets)


def find_package(backend: str, computer: Computer, tag: str = "") -> Package:
    for release in releases(tag):
        assets = {asset.name: asset for asset in release.assets}
        if chosen := choose_archives(release.tag_name, assets, backend, computer):
            name, number = f"{release.tag_name}-{chosen.variant}", int(release.tag_name[1:])
            return Package(name, number, backend, tuple(assets[n] for n in chosen.names))
    which = f"The release {tag} has no" if tag else "No recent release of llama.cpp has an"
    hint = "A newer NVIDIA driver may help; Vulkan needs none." if backend == "cuda" else ""
    raise InputError(
        f"{which} archive for {TITLES[backend]} that suits this computer "
        f"({computer.system}, {computer.processor}). {hint}".strip()
    )


def _kept_at(asset: Asset) -> Path:
    """The digest tells the CUDA runtimes apart, whose name is the same in every release."""
    return cache_dir() / "releases" / f"{asset.sha256[:16] or asset.size}-{asset.name}"


def _download(package: Package, report: Report, patience: Patience) -> None:
    finished = 0

    def progress(of_file: int) -> None:
        report(f"Downloading {package.name}", finished + of_file, package.size)

    for asset in package.assets:
        remote = Remote(asset.browser_download_url, asset.name, asset.size, asset.sha256)
        make_folder(_kept_at(asset).parent)
        try:
            transfer(remote, _kept_at(asset), progress, patience)
        except StatusError as error:
            if error.status != 404:
                raise
            raise InputError(f"{asset.name} is listed, but missing from the release.") from None
        finished += asset.size


def _try_out(package: Package, folder: Path) -> None:
    """A GPU's library that fails to load leaves a server that works, but only on the CPU."""
    server = server_in(folder)
    if server is None:
        raise InputError(f"{package.name} holds no llama-server, so it was not installed.")
    try:
        devices = list_devices(read_dialect(str(server)))
    except InputError as error:
        reason = str(error).replace(str(server), "llama-server")
        raise InputError(
            f"{package.name} doesn't start on this computer, so it was not installed. {reason}"
        ) from None
    if package.backend != "cpu" and all(device.name == "BLAS" for device in devices):
        raise InputError(
            f"{package.name} starts but sees no GPU, so it was not installed. Update the "
            "graphics driver, or install another kind of build."
        )


def _put_in_place(package: Package, report: Report) -> None:
    for left_over in builds_folder().glob(f"{UNFINISHED}*"):
        shutil.rmtree(left_over, ignore_errors=True)
    with tempfile.TemporaryDirectory(
        prefix=UNFINISHED, dir=builds_folder(), ignore_cleanup_errors=True
    ) as scratch:
        folder = make_folder(Path(scratch, package.name))
        for asset in package.assets:
            try:
                unpack(_kept_at(asset), asset.name, folder, lambda: report("Unpacking", 0, 0))
            except InputError:
                _kept_at(asset).unlink()
                raise
        report(f"Trying {package.name}", 0, 0)
        _try_out(package, folder)
        report(f"Trying {package.name}", 0, 0)
        # A folder of this name has lost its server, most likely to a virus scanner.
        shutil.rmtree(builds_folder() / package.name, ignore_errors=True)
        folder.rename(builds_folder() / package.name)


def install(package: Package, report: Report, patience: Patience) -> Installed:
    """What was downloaded stays after a failure, so that the next try carries on from there."""
    try:
        with FileLock(make_folder(builds_folder()) / ".lock", timeout=0):
            if find_installed(package.name) is None:
                _download(package, report, patience)
                _put_in_place(package, report)
            for asset in package.assets:
                if not asset.name.startswith(_RUNTIME):  # An update needs the same runtime again.
                    _kept_at(asset).unlink(missing_ok=True)
    except Timeout:
        raise InputError("Another Layerdeck is installing a build just now.") from None
    except OSError as error:
        raise InputError(f"Can't install {package.name}: {os_reason(error)}.") from None
    release = find_installed(package.name)
    if release is None:
        raise InputError(f"{package.name}'s llama-server vanished; a virus scanner may have it.")
    return release
