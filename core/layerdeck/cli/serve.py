"""The serve command."""

import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import click

from layerdeck.base.errors import EngineError
from layerdeck.cli.notices import print_notice
from layerdeck.cli.options import remarks, with_request
from layerdeck.cli.output import print_notes, printable, progress_bar
from layerdeck.cli.run import explaining_shortage
from layerdeck.engine.build import Build
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.builds.installed import installed
from layerdeck.engine.runners.address import PortInUseError
from layerdeck.engine.runners.base import Runner
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.consent import for_a_run
from layerdeck.formats.llamacpp.secrets import without_secrets
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.serve import serving
from layerdeck.serve.learning import Learner
from layerdeck.workflows.assemble import Request
from layerdeck.workflows.running import assemble_for_a_run

_POLL_SECONDS = 0.25


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """A service manager stops us with SIGTERM, which is as orderly an end as Ctrl+C."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _report_requests(runner: Runner, learner: Learner, build: Build) -> None:
    """Goes on until the server dies or the user interrupts."""
    reported = 0.0
    while True:
        time.sleep(_POLL_SECONDS)
        runner.status()
        for served in runner.traffic.served:
            if served.seconds > reported:
                reported = served.seconds
                print_notice(
                    f"Read {served.prompt_tokens} tokens at {served.prompt_speed:.0f}/s, "
                    f"and wrote {served.tokens} at {served.speed:.1f}/s."
                )
        if better := learner.catch_up().better:
            words = plan_arguments(without_secrets(better.plan), build.dialect).words
            print_notice(f"{better.text} Its flags: {shlex.join(words)}")


@click.command(epilog="\b\nExample: layerdeck serve my-plan.toml -- --port 8080")
@with_request
def serve(request: Request) -> None:
    """Load a plan, and answer OpenAI-compatible requests until you press Ctrl+C."""
    if not request.build.can_serve:
        if not (releases := installed()):
            raise EngineError(
                "This engine came ready-made, without a llama-server. Get one with "
                "`layerdeck builds install`."
            )
        request.build = open_build(releases[0].server)
        print_notice(f"The built-in engine has no server, so {releases[0].name} is used.")
    assembled = assemble_for_a_run(request)
    plan, build = assembled.plan, request.build
    runnable = for_a_run(plan, assembled.agreed)
    warnings = filter(None, (*runnable.remarks, serving.exposure(runnable.plan, build.dialect)))
    print_notes([*remarks(assembled), *(Note("warning", text) for text in warnings)], err=True)
    with (
        _ending_on_sigterm(),
        suppress(KeyboardInterrupt),
        explaining_shortage(plan, build, as_json=False) as log,
        Sizer(build=build) as sizer,
    ):
        runner = serving.serve(plan, sizer, log.add, assembled.agreed)
        with closing(Learner(runner, sizer)) as learner, runner:
            try:
                with progress_bar("Loading") as advance:
                    runner.load(advance)
            except PortInUseError as error:
                raise EngineError(f"{error} Stop that one, or add -- --port N.") from None
            click.echo(f"Serving {printable(plan.model.name)} at {runner.address}")
            _report_requests(runner, learner, build)
