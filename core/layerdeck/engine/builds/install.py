"""Installs an official release of llama.cpp, whole or not at all. It is slow to import."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from layerdeck.base.errors import EngineError, InputError, os_reason
from layerdeck.base.files import cache_dir, make_folder
from layerdeck.base.transfer import Remote, transfer
from layerdeck.base.web import Patience, StatusError
from layerdeck.engine.build import Build
from layerdeck.engine.builds.archives import unpack
from layerdeck.engine.builds.choice import TITLES, Computer, choose_archives, is_system_too_old
from layerdeck.engine.builds.installed import (
    UNFINISHED,
    Installed,
    builds_folder,
    find_installed,
    server_in,
)
from layerdeck.engine.builds.releases import Asset, releases
from layerdeck.engine.process.programs import read_dialect
from layerdeck.hardware.machine import Machine
from layerdeck.model.samples import TINY, open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from layerdeck.plan.shares import split_stages

# It is told what is going on, the bytes that are done and the bytes in all. It raises to cancel.
Report = Callable[[str, int, int], object]
_RUNTIME = "cudart-"
_TRIAL_PROMPT = 40  # tokens, which is enough for the kernels of a batch too


class UnsuitableError(InputError):
    """This computer can't use that kind of build, but it may use another."""


class Package(NamedTuple):
    """All the files of one release that one computer needs."""

    name: str
    number: int
    backend: str
    assets: tuple[Asset, ...]

    @property
    def size(self) -> int:
        return sum(asset.size for asset in self.assets)


def find_packages(kind: str, computer: Computer, tag: str = "") -> list[Package]:
    """Those of one release, the best first. Raises UnsuitableError if there is none."""
    backend = kind.partition("-")[0]
    if is_system_too_old(backend, computer):
        raise UnsuitableError(
            f"The archives for {TITLES[backend]} need a Linux as new as Ubuntu 24.04."
        )
    for release in releases(tag):
        assets, number = {asset.name: asset for asset in release.assets}, int(release.tag_name[1:])
        if chosen := choose_archives(release.tag_name, assets, kind, computer):
            return [
                Package(f"b{number}-{variant}", number, backend, tuple(assets[n] for n in names))
                for variant, names in chosen
            ]
    if backend == "cuda" == kind and computer.cuda:
        driver = ".".join(map(str, computer.cuda.driver))
        raise UnsuitableError(
            f"No CUDA archive runs on these cards with a driver for CUDA {driver}; a newer NVIDIA "
            "driver would help."
        )
    which = f"The release {tag} has no" if tag else "No recent release of llama.cpp has an"
    raise UnsuitableError(
        f"{which} archive for {TITLES.get(kind, kind)} that suits this computer "
        f"({computer.system}, {computer.processor})."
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


def _generate_a_token(build: Build, machine: Machine) -> None:
    """Listing a card launches no kernel, so only this shows that the driver runs the build."""
    model = open_sample(TINY)
    devices = machine.default_order()
    plan = new_plan(model, machine, Settings(context=256, slots=1, prompt_cache_mib=0))
    plan = replace(plan, devices=devices, shares=split_stages(plan.stage_count, [1] * len(devices)))
    with build.runner(plan) as runner:
        runner.load()
        runner.time(_TRIAL_PROMPT, 2)


def _try_out(package: Package, folder: Path) -> None:
    server = server_in(folder)
    if server is None:
        raise UnsuitableError(f"{package.name} holds no llama-server.")
    failure = "doesn't start on this computer"
    try:
        build = Build("", read_dialect(str(server)))
        machine = build.runnable_machine()
        # A GPU's library that fails to load leaves a server that works, but only on the CPU.
        if package.backend == "cpu" or machine.devices:
            failure = f"can't compute on {', '.join(machine.default_order()) or 'this CPU'}"
            _generate_a_token(build, machine)
            return
    except (InputError, EngineError) as error:
        reason = str(error).replace(str(server), "llama-server")
        raise UnsuitableError(f"{package.name} {failure}. {reason}") from None
    raise UnsuitableError(f"{package.name} starts but sees no GPU; its driver may be too old.")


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
