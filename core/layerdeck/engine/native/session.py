"""A loaded model inside a worker: loading, chat and timing."""

import codecs
import io
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any, Literal

import llama_cpp

from layerdeck.base.errors import CancelledError, EngineError, InputError
from layerdeck.engine.messages import Message, Reply, Routed, Status
from layerdeck.engine.native import ggml
from layerdeck.engine.native.devices import local_devices, rpc_devices
from layerdeck.engine.native.llama import Llama
from layerdeck.engine.native.log import DEBUG, Log
from layerdeck.engine.native.routing import RoutingWatch
from layerdeck.engine.process.chat_template import render_prompt
from layerdeck.plan.plan import Plan

_TEMPLATE_KEY = "tokenizer.chat_template"
_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] }}: {{ message['content'] }}\n{% endfor %}"
    "assistant:"
)

# Each setting's name in the bindings, and llama-server's default, which differs from theirs.
_SAMPLING = {
    "temperature": ("temp", 0.8),
    "top_k": ("top_k", 40),
    "top_p": ("top_p", 0.95),
    "min_p": ("min_p", 0.05),
    "repeat_penalty": ("repeat_penalty", 1.0),
    "presence_penalty": ("presence_penalty", 0.0),
    "frequency_penalty": ("frequency_penalty", 0.0),
}


class _Llama(Llama):
    """Hides the chat templates from the base class, which would compile them while loading."""

    @property
    def metadata(self) -> dict[str, str]:
        return self._metadata

    @metadata.setter
    def metadata(self, value: dict[str, str]) -> None:
        self.template = value.get(_TEMPLATE_KEY, _PLAIN_TEMPLATE)
        self._metadata = {k: v for k, v in value.items() if not k.startswith(_TEMPLATE_KEY)}


def _reply(text: str, prompt_tokens: int, times: list[float]) -> Reply:
    """`times` holds when the prompt was sent, and then when each token came."""
    sent, *arrivals = times
    first = arrivals[0] if arrivals else sent
    return Reply(text, prompt_tokens, first - sent, len(arrivals), times[-1] - first)


class Session:
    def __init__(self, emit: Callable[[str, Any], None], interrupted: threading.Event) -> None:
        self._emit, self._interrupted = emit, interrupted
        self._log = Log(self._forward)
        self._percent = -1
        self._progress = llama_cpp.llama_progress_callback(self._report_progress)
        self._devices: dict[str, int] = {}

    def _forward(self, level: int, line: str) -> None:
        if level != DEBUG or "assigned to device" in line or "overridden to" in line:
            self._emit("log", line)

    def _report_progress(self, fraction: float, _data: Any) -> bool:
        if int(fraction * 100) != self._percent:
            self._percent = int(fraction * 100)
            self._emit("progress", fraction)
        return True

    def load(self, plan: Plan, watches_routing: bool = False) -> Status:
        self._routing = RoutingWatch()
        watching = {"cb_eval": self._routing.callback} if watches_routing else {}
        self._settings = plan.settings
        # A quiet Llama also mutes the engine's last words, so only its own prints are dropped.
        with self._log.listening(), redirect_stderr(io.StringIO()):
            try:
                fields = {"progress_callback": self._progress}
                self._llama = _Llama.from_plan(
                    plan, verbose=True, model_fields=fields, context_fields=watching
                )
                self._llama.verbose = False
            except (InputError, EngineError):
                raise
            except Exception as error:
                raise EngineError(f"Loading failed: {self._log.cause(str(error))}.") from None
            offered = (*local_devices(), *rpc_devices(self._llama.rpc_servers))
            addresses = {device.buffer: device.address for device in offered}
            self._devices = {device.name: addresses[device.buffer] for device in plan.listed}
            self._room = llama_cpp.llama_n_ctx_seq(self._llama.ctx)
            return self.status()

    def status(self) -> Status:
        memory = {name: ggml.device_memory(address) for name, address in self._devices.items()}
        free = {name: free for name, (free, total) in memory.items() if total}
        return Status(self._llama.n_tokens, self._llama.n_ctx(), free)

    def _prompt(self, messages: list[Message]) -> list[int]:
        llama = self._llama
        first, last = (
            llama.detokenize([token], special=True).decode(errors="replace") if token >= 0 else ""
            for token in (llama.token_bos(), llama.token_eos())
        )
        text = render_prompt(llama.template, messages, first, last, self._interrupted)
        has_first = bool(first) and text.startswith(first)
        return llama.tokenize(text.encode(errors="replace"), add_bos=not has_first, special=True)

    def _sampling(self, is_greedy: bool) -> dict[str, Any]:
        """The keywords of `generate`. Unless it is greedy, the sampling is the plan's own."""
        if is_greedy:
            return {"temp": 0.0, "repeat_penalty": 1.0}
        seed = self._settings.seed
        self._llama.set_seed(random.getrandbits(31) if seed is None or seed < 0 else seed)
        return {
            keyword: default if (value := getattr(self._settings, name)) is None else value
            for name, (keyword, default) in _SAMPLING.items()
        }

    def _generate(self, prompt: Sequence[int], limit: int, is_greedy: bool) -> Iterator[int]:
        if len(prompt) >= self._room:
            raise InputError(
                f"The conversation has {len(prompt):,} tokens and the context holds {self._room:,}."
            )
        tokens = self._llama.generate(prompt, **self._sampling(is_greedy))
        try:
            with self._log.listening():
                yield from itertools.islice(tokens, min(limit, self._room - len(prompt)))
        except RuntimeError as error:
            raise EngineError(f"Generation failed: {self._log.cause(str(error))}.") from None

    def chat(self, messages: list[Message], max_tokens: int, is_greedy: bool) -> Reply:
        llama = self._llama
        try:
            prompt = self._prompt(messages)
        except CancelledError:
            return Reply("", 0, 0.0, 0, 0.0, "cancelled")
        cached = llama.longest_token_prefix(llama.input_ids[: llama.n_tokens].tolist(), prompt[:-1])
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        pieces: list[str] = []
        times = [time.perf_counter()]
        ended: Literal["stop", "length", "cancelled"] = "length"
        for token in self._generate(prompt, max_tokens, is_greedy):
            times.append(time.perf_counter())
            if llama_cpp.llama_vocab_is_eog(llama._model.vocab, token):
                ended = "stop"
                break
            pieces.append(decoder.decode(llama.detokenize([token], prompt[-1:], special=True)))
            self._emit("text", (pieces[-1], llama.n_tokens))
            if self._interrupted.is_set():
                ended = "cancelled"
                break
        return replace(_reply("".join(pieces), len(prompt) - cached, times), ended=ended)

    def routes(self, prompt: str, max_tokens: int, is_greedy: bool) -> list[Routed]:
        """Each generated token that the model has read back, with the experts that it chose."""
        routed, previous = [], None
        tokens = self._prompt([{"role": "user", "content": prompt}])
        for token in self._generate(tokens, max_tokens + 1, is_greedy):
            if previous is not None:
                routed.append(Routed(previous, dict(self._routing.chosen)))
                self._emit("progress", len(routed) / max_tokens)
            if llama_cpp.llama_vocab_is_eog(self._llama._model.vocab, token):
                break
            previous = token
        return routed

    def time(self, prompt_tokens: int, new_tokens: int) -> Reply:
        """Process random tokens from an empty cache and generate, ignoring the end of text."""
        prompt = random.choices(range(self._llama.n_vocab()), k=prompt_tokens)
        self._llama.reset()  # type: ignore[no-untyped-call]
        times = [time.perf_counter()]
        times += [time.perf_counter() for _ in self._generate(prompt, new_tokens, is_greedy=True)]
        return _reply("", prompt_tokens, times)
