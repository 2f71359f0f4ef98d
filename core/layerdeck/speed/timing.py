"""The one loop that times a load: start it, warm it up, measure it and end it."""

import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from layerdeck.base.errors import CancelledError, EngineError, LayerdeckError, os_reason
from layerdeck.engine.messages import Reply
from layerdeck.engine.runners.base import Runner, ignore
from layerdeck.speed.prompts import with_background
from layerdeck.speed.rates import Speeds

FEWEST_TOKENS = 2  # The first comes with the prompt, so it takes two to show a speed.
_WARM_UP_QUESTION = "List the planets of the solar system, with one fact about each."
_WARM_UP_TOKENS = 8
_LOADING_SHARE = 0.3  # of the progress


@dataclass(frozen=True)
class Workload:
    """Each repeat reads a prompt of arbitrary tokens, and generates from there.

    With `questions`, it generates replies to those instead. Only real text shows what a draft or
    an expert cache gains, and whether the output is sound.
    """

    prompt_tokens: int = 0  # 0 where it is still to be chosen
    tokens: int = 64  # of each reply
    repeats: int = 3
    questions: tuple[str, ...] = ()
    depth: int = 0  # about the tokens that stand before each question
    background_lines: int = 0  # the lines of text that make those tokens


class Timing(NamedTuple):
    """A run that failed has its error in place of the speeds."""

    speeds: Speeds | None  # the means over the repeats
    texts: tuple[str, ...] = ()  # the replies to the questions
    error: str = ""
    seconds: float = 0.0  # of the whole run
    spreads: Speeds = Speeds(0.0, 0.0)  # the standard deviations


def ask(runner: Runner, question: str, tokens: int) -> Reply:
    return runner.chat([{"role": "user", "content": question}], tokens)


def _warm_up(runner: Runner, work: Workload) -> Reply:
    """This pages mapped weights in, and begins to fill an expert cache."""
    if work.questions:
        return ask(runner, _WARM_UP_QUESTION, work.tokens // 2)
    return runner.time(work.prompt_tokens, min(work.tokens, _WARM_UP_TOKENS))


def _one_repeat(runner: Runner, work: Workload) -> tuple[float, float, tuple[str, ...]]:
    """The speeds of generation and of the prompt, and the replies."""
    questions = (with_background(question, work.background_lines) for question in work.questions)
    replies = [ask(runner, question, work.tokens) for question in questions]
    written = [reply for reply in replies if reply.speed]  # A model may end its reply at once.
    wanted = FEWEST_TOKENS if written else work.tokens
    read = runner.time(work.prompt_tokens, wanted)
    if read.tokens < wanted and not work.questions:
        raise EngineError(f"The reply ended after {read.tokens:,} of {wanted:,} tokens.")
    written = written or [read]
    seconds = sum(reply.seconds for reply in written)
    if not (seconds > 0 and read.prompt_speed > 0):
        raise EngineError("The reply came without usable timings.")
    generation = sum(reply.tokens - 1 for reply in written) / seconds
    return generation, read.prompt_speed, tuple(reply.text for reply in replies)


class Stopwatch:
    """Times one load after another. `time` blocks; `cancel` works from any thread."""

    def __init__(self) -> None:
        self.on_warning: Callable[[str], object] = ignore  # as a Runner's
        self.is_cancelled = False
        self._runner: Runner | None = None
        self._lock = threading.Lock()

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled, runner = True, self._runner
        if runner:
            runner.close()

    def check(self) -> None:
        if self.is_cancelled:
            raise CancelledError("Stopped.")

    def time(
        self,
        runner: Runner,
        work: Workload,
        on_progress: Callable[[float], None] = ignore,
        limit: float | None = None,
        resize: Callable[[Runner, Reply], Workload] | None = None,
    ) -> Timing:
        """The runner is closed afterwards, or after `limit` seconds. Only `cancel` makes it raise.

        `resize` chooses the work anew, from the loaded runner and its reply in the warm-up.
        """
        runner.on_warning = self.on_warning
        started, watchdog = time.monotonic(), threading.Timer(limit or 0, runner.close)
        watchdog.daemon = True
        if limit:
            watchdog.start()
        try:
            with runner:
                with self._lock:
                    self.check()
                    self._runner = runner
                runner.load(lambda fraction: on_progress(fraction * _LOADING_SHARE))
                warm_up = _warm_up(runner, work)
                timing = _repeat(runner, resize(runner, warm_up) if resize else work, on_progress)
        except LayerdeckError as error:
            timing = Timing(None, error=str(error) or "The run failed.")
        except OSError as error:
            timing = Timing(None, error=f"The run failed: {os_reason(error)}.")
        finally:
            watchdog.cancel()
        self.check()
        seconds = time.monotonic() - started
        if timing.error and limit and seconds >= limit:
            timing = Timing(None, error=f"It stalled, or took over {limit:.0f} s.")
        return timing._replace(seconds=seconds)


def _repeat(runner: Runner, work: Workload, on_progress: Callable[[float], None]) -> Timing:
    repeats = []
    for done in range(1, work.repeats + 1):
        on_progress(_LOADING_SHARE + (1 - _LOADING_SHARE) * done / (work.repeats + 1))
        repeats.append(_one_repeat(runner, work))
    *columns, texts = zip(*repeats, strict=True)
    spreads = (statistics.stdev(column) if work.repeats > 1 else 0.0 for column in columns)
    return Timing(Speeds(*map(statistics.fmean, columns)), texts[0], spreads=Speeds(*spreads))
