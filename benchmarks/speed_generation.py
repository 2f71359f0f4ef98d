"""Generation in the window, with its chart and transcript drawing, against llama_cpp used bare."""

import itertools
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from layerdeck.engine.messages import Reply
from speed_figure import Figure, Inputs

if TYPE_CHECKING:
    from llama_cpp import Llama

_QUESTION = "Write a long story about a lighthouse keeper."
_TOKENS, _CONTEXT, _ROUNDS = 64, 4096, 7


@cache
def _bare(path: Path) -> "Llama":
    from llama_cpp import Llama

    threads = psutil.cpu_count(logical=False)
    return Llama(str(path), n_ctx=_CONTEXT, n_threads=threads, flash_attn=True, verbose=False)


def _bare_speed(path: Path, prompt_tokens: int) -> float:
    """The library's own token loop and nothing else: no text is made, and none is shown."""
    llama = _bare(path)
    prompt = list(itertools.islice(itertools.cycle(llama.tokenize(b"a story")), prompt_tokens))
    tokens = llama.generate(prompt, temp=0.0, repeat_penalty=1.0)
    times = [time.perf_counter() for _ in itertools.islice(tokens, _TOKENS)]
    return (len(times) - 1) / (times[-1] - times[0])


def figures(inputs: Inputs) -> Iterator[Figure]:
    from speed_desk import Desk  # not in the bare process

    replies: list[Reply] = []
    rounds = []
    spawning = multiprocessing.get_context("spawn")
    with closing(Desk(0)) as desk, ProcessPoolExecutor(1, spawning) as bare:
        desk.open(inputs.trained)
        desk.document.change_settings("Context", context=_CONTEXT, temperature=0.0)
        desk.settle()
        desk.window.state.running.replied.connect(replies.append)
        desk.run()
        for _ in range(_ROUNDS + 1):
            desk.space.run.chat.messages.clear()
            desk.ask(_QUESTION, _TOKENS)
            # The window's event loop stands still meanwhile, so it draws nothing.
            theirs = bare.submit(_bare_speed, inputs.trained, replies[0].prompt_tokens).result()
            rounds.append((replies[-1].speed, theirs))
            desk.settle()
    del rounds[0]  # it warms both up
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    shares = sorted(own / peer for own, peer in rounds)
    share = statistics.median(shares)
    yield Figure(
        "Generate in the Chat tab, with its chart",
        f"{ours:.1f} tokens/s",
        f"bare llama_cpp {theirs:.1f} tokens/s",
        f"{share:.1%} (pairs from {shares[0]:.0%} to {shares[-1]:.0%})",
        "97%",
        share >= 0.97,
    )
