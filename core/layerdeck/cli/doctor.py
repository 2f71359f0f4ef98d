"""The doctor command, and shell completion."""

import platform
from collections.abc import Iterator
from typing import NamedTuple

import click
from click.shell_completion import get_completion_class

from layerdeck.base.errors import LayerdeckError
from layerdeck.base.files import data_dir, make_folder, write_atomically
from layerdeck.base.logs import log_path
from layerdeck.base.system_libraries import library_advice, missing_libraries
from layerdeck.base.units import format_size
from layerdeck.base.version import VERSION
from layerdeck.cli.options import json_option
from layerdeck.cli.output import print_json, printable
from layerdeck.engine.builds.find import known_paths, open_build
from layerdeck.engine.detect import engine_info
from layerdeck.engine.messages import FoundDevice
from layerdeck.engine.process.programs import nvidia_devices
from layerdeck.engine.trial import engine_fault, remedy_for
from layerdeck.hardware.machine import host
from layerdeck.memory.sizer import Sizer
from layerdeck.model.samples import open_sample
from layerdeck.workflows.notes import ambient_notes
from layerdeck.workflows.starting import sample_machine, starting_plan

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


class Finding(NamedTuple):
    status: str
    subject: str
    text: str
    remedy: str = ""


def _listed(devices: list[FoundDevice]) -> str:
    described = (f"{d.name} ({d.description}, {format_size(d.free)} free)" for d in devices)
    return ", ".join(described) or "CPU only"


def _engine() -> Iterator[Finding]:
    try:
        info = engine_info()
    except LayerdeckError as error:
        yield Finding("problem", "Engine", str(error), remedy_for(str(error)))
        return
    if fault := engine_fault():
        yield Finding("problem", "Engine", fault, remedy_for(fault))
        return
    yield Finding("ok", "Engine", f"llama-cpp-python {info.version}: {', '.join(info.backends)}")
    if "RPC" not in info.backends:
        remedy = "With a C++ compiler: python3 packaging/launch.py --backend cpu"
        yield Finding("note", "RPC", "Built without it, so loopback devices can't run.", remedy)
    memory = f"{format_size(host().capacity)} of host memory free"
    yield Finding("ok", "Devices", f"{_listed(list(info.devices))}; {memory}")
    if not info.devices and (cards := nvidia_devices()):
        remedy = "Get a build that drives it: layerdeck builds install"
        yield Finding("note", "NVIDIA", f"{_listed(cards)} can be planned for, not run.", remedy)
    try:
        with Sizer() as sizer:
            model = open_sample("gpt-oss-20b")
            sizer.dry_run(starting_plan(model, sample_machine(model)))
        yield Finding("ok", "Dry run", "The engine sizes a sample on a virtual device.")
    except LayerdeckError as error:
        yield Finding("problem", "Dry run", str(error), "Plans get weights only until this works.")


def _servers() -> Iterator[Finding]:
    if not known_paths():
        remedy = "Get one with `layerdeck builds install`, or add your own: builds add PATH."
        yield Finding("note", "llama-server", "None is installed, on PATH or remembered.", remedy)
    for path in known_paths():
        try:
            build = open_build(path)
            age = "current" if build.dialect.has("--load-mode") else "older"
            rpc = "with" if build.dialect.has("--rpc") else "without"
            text = f"{path}: {age} flags, {rpc} RPC; {_listed(build.devices())}"
            yield Finding("ok", "llama-server", f"{text}; version {build.version or 'unknown'}")
        except LayerdeckError as error:
            yield Finding("note", "llama-server", str(error), "Rebuild it, or choose another.")


def _system() -> Iterator[Finding]:
    if missing := missing_libraries():
        yield Finding("problem", "Window", "System libraries are missing.", library_advice(missing))
    else:
        yield Finding("ok", "Window", "Qt's system libraries are there.")
    try:
        probe = make_folder(data_dir()) / "doctor.tmp"
        write_atomically(probe, "")
        probe.unlink(missing_ok=True)
        yield Finding("ok", "Data", str(data_dir()))
    except LayerdeckError as error:
        yield Finding("problem", "Data", str(error), "Point LAYERDECK_HOME at a writable folder.")
    if log_path().is_file():
        yield Finding("ok", "Log", str(log_path()))
    else:
        yield Finding("note", "Log", f"Nothing could be written to {log_path()}.")
    for note in ambient_notes():
        yield Finding("note", "Ambient", note.text, "Remove it before you run an export.")


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Check the engine, devices, llama-server builds and system libraries."""
    about = f"{VERSION}, Python {platform.python_version()}, {platform.platform()}"
    findings = [Finding("ok", "Layerdeck", about), *_engine(), *_servers(), *_system()]
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            mark = click.style(finding.status.ljust(8), fg=_COLOURS[finding.status])
            click.echo(f"{mark}{finding.subject:14}{printable(finding.text)}")
            if finding.remedy:
                click.echo(f"{'':22}{finding.remedy}")
    return 1 if any(finding.status == "problem" for finding in findings) else 0


@click.command(epilog='\b\nExample, for ~/.bashrc: eval "$(layerdeck completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that teaches a shell to complete these commands."""
    completer = get_completion_class(shell)
    assert completer
    click.echo(
        completer(context.find_root().command, {}, "layerdeck", "_LAYERDECK_COMPLETE").source()
    )
