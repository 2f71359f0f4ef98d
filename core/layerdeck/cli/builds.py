"""The builds command."""

import click

from layerdeck.base.errors import InputError
from layerdeck.cli.notices import print_notice
from layerdeck.cli.options import FILE_NAME, json_option
from layerdeck.cli.output import print_json, print_table, printable, transfer_bar
from layerdeck.engine.builds import find
from layerdeck.engine.builds.choice import BACKENDS, advise, this_computer
from layerdeck.workflows.releases import (
    Listed,
    install_release,
    installed_backends,
    list_builds,
    remove_build,
)


def _record(entry: Listed) -> dict[str, object]:
    return entry._asdict() | {"devices": [device._asdict() for device in entry.devices]}


def _devices(entry: Listed) -> str:
    return entry.problem or ", ".join(device.name for device in entry.devices) or "CPU only"


@click.group(invoke_without_command=True, epilog="\b\nExample: layerdeck builds install")
@json_option
@click.pass_context
def builds(context: click.Context, as_json: bool) -> None:
    """List the builds of llama.cpp, or install one. Any name here can follow --server."""
    if context.invoked_subcommand:
        return
    listed = list_builds()
    if as_json:
        print_json([_record(entry) for entry in listed])
        return
    rows = ((entry.name, entry.kind, entry.version, _devices(entry)) for entry in listed)
    print_table(("Name", "Kind", "Version", "Devices"), rows)
    advice = advise(this_computer())
    if advice.backend not in installed_backends():
        hint = f"`layerdeck builds install` gets the official {advice.backend} build."
        click.echo(f"\n{printable(advice.reason)} {hint}")


@builds.command()
@click.argument("path", type=FILE_NAME)
def add(path: str) -> None:
    """Put your own llama-server, or its folder, on the list."""
    if not path:
        raise InputError("The path is empty.")
    build = find.open_build(path)
    find.remember(build)
    click.echo(printable(f"Added {build.path} (version {build.version or 'unknown'})."))


def _install(backend: str | None, tag: str = "", unchecked: bool = False) -> None:
    with transfer_bar() as report:
        outcome = install_release(backend, report, print_notice, tag, unchecked)
    click.echo(f"{outcome.text} Use it with --server {outcome.release.name}")
    click.echo(f"To measure this computer with it: layerdeck probe --server {outcome.release.name}")


@builds.command()
@click.argument("backend", required=False, metavar=f"[{'|'.join(BACKENDS)}]")
@click.option("--release", "tag", default="", metavar="TAG", help="Such as b11480.")
@click.option("--unchecked", is_flag=True, help="Accept a release that has no SHA-256.")
def install(backend: str | None, tag: str, unchecked: bool) -> None:
    """Download the official release that suits this computer's GPU and driver.

    A toolkit can be named too, as in cuda-12.4.
    """
    backend = backend and backend.lower()
    if backend and backend.partition("-")[0] not in BACKENDS:
        raise InputError(f"The kind of build is one of {', '.join(BACKENDS)}, not {backend!r}.")
    _install(backend, tag, unchecked)


@builds.command()
def update() -> None:
    """Install the stable release of each installed kind, beside the older ones."""
    if not installed_backends():
        raise InputError("No release is installed yet; run `layerdeck builds install`.")
    for backend in installed_backends():
        _install(backend)


@builds.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete an installed release, or take your own build off the list."""
    click.echo(printable(remove_build(name)))
