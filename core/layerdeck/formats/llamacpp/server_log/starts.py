"""Cuts a log into the starts of the server, and reads each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from layerdeck.formats.llamacpp.load_log import LoadLog, parse_line
from layerdeck.formats.llamacpp.server_log import front_ends
from layerdeck.formats.llamacpp.server_log.breakdown import Tables
from layerdeck.formats.llamacpp.server_log.facts import Facts
from layerdeck.formats.llamacpp.server_log.failures import Failure, Failures
from layerdeck.formats.llamacpp.server_log.front_ends import FrontEnd
from layerdeck.formats.llamacpp.server_log.text import plain_text

# Nearly all of a long log is about requests. Only lines with one of these are looked at.
_TELLING = re.compile(
    r"MiB|lloc|emory|ailed|rror|oad|llama_|_model|sched_|graph |print_|mtmd|backend"
    r"|evice|build|verbosity|n_slots|MTP|local path|listening|Killed|oom-kill|ALLOC|spawning"
    r"|LM Studio|Layers: |Kobold|Namespace|msg=|eval time|T/s|n_copies|vmem|prompt processing"
)
_LONGEST_LINE = 1500
_LONGEST_OPTIONS = 8000  # KoboldCpp prints all of its own on one line.
_BEGINS = re.compile(
    r"ggml_cuda_init: found|\bbuild(?:_info)?:? +b?[0-9]{1,6}(?: \(\w{1,40}\) with|-\w)"
    r"|verbosity = [0-9]|loading model '|spawning server instance with args"
)
_LOADED = re.compile(
    r": model loaded|: (?:server is )?listening on \w+://|Load Text Model OK: True"
    r"|llama runner started|\| prompt processing|eval time = "
)
_KILLED = re.compile(r"(?:^|[0-9] |: )Killed\b|status=9/KILL|signal: killed|exited with code 137")
_ERROR = re.compile(
    r"(?:error loading model\b[\w ]{0,30}|failed to initialize the context|error while handling"
    r" argument \S{1,60}): (.{1,300})|error: (invalid argument: .{1,100})"
)
# A request's text can quote anything, another log included.
_QUOTES_A_REQUEST = re.compile(r'"(?:content|prompt|text)" *:|llama_model_loader: - kv')


@dataclass
class Start:
    """One start of the server."""

    offset: int | None = None  # of its first line in the text
    sizes: LoadLog = field(default_factory=LoadLog)
    facts: Facts = field(default_factory=Facts)
    tables: Tables = field(default_factory=Tables)
    failures: Failures = field(default_factory=Failures)
    front_end: FrontEnd = field(default_factory=FrontEnd)
    loaded: bool = False
    killed: bool = False
    error: str = ""  # the first reason that llama.cpp gave for stopping
    has_sizes: bool = False
    _survived: int = 0  # the failures that came before the model was loaded

    @property
    def failure(self) -> Failure | None:
        """The allocation that ended it."""
        found = self.failures.found
        return found[-1] if len(found) > self._survived and not found[-1].retried else None

    @property
    def has_failed(self) -> bool:
        return bool(self.failure or self.killed or (self.error and not self.loaded))

    @property
    def has_begun(self) -> bool:
        """Whether a model's load shows, and not only a program's greeting."""
        return bool(
            self.facts.model
            or self.has_sizes
            or self.failures.found
            or self.tables.found
            or self.error
        )

    def feed(self, line: str) -> None:
        self.front_end.feed(line)
        for said in (line, *self.front_end.restated(line)):
            self._feed(said)

    def _feed(self, line: str) -> None:
        if "loaded meta data" in line and self.sizes.in_dry_run:
            self.facts.forget_dry_run()
        self.has_sizes = self.has_sizes or bool(parse_line(line))
        self.sizes.feed(line)
        self.facts.feed(line)
        self.tables.feed(line)
        self.failures.feed(line, self.sizes.owner)
        if _LOADED.search(line):
            if not self.loaded:
                self.loaded, self._survived = True, len(self.failures.found)
        elif _KILLED.search(line):
            self.killed = self.has_begun
        elif found := _ERROR.search(line):
            self.error = self.error or (found[1] or found[2]).strip()


@dataclass(frozen=True)
class ServerLog:
    text: str  # without colours and JSON wrapping
    starts: list[Start]

    @property
    def last(self) -> Start:
        """The last start that came to an end, since a log may be cut off in a restart."""
        ended = [start for start in self.starts if start.loaded or start.has_failed]
        return (ended or self.starts)[-1]


def _telling_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset."""
    end = 0
    while found := _TELLING.search(text, end):
        offset = text.rfind("\n", 0, found.start()) + 1
        end = text.find("\n", found.end())
        end = len(text) if end < 0 else end
        longest = _LONGEST_OPTIONS if text.startswith("Namespace(", offset) else _LONGEST_LINE
        if end - offset <= longest and not _QUOTES_A_REQUEST.search(text, offset, end):
            yield offset, text[offset:end].rstrip()


def _begins_another(line: str, start: Start) -> bool:
    if not start.has_begun:
        return False
    if "loaded meta data" in line:  # The library alone, as in a Python program, has no greeting.
        return start.loaded or start.failure is not None
    if " model buffer size" in line:  # An excerpt may hold nothing else of the next start.
        return start.loaded or start.has_failed
    if front_ends.BEGINS.search(line):
        return True
    if "ggml_cuda_init" in line and not (start.loaded or start.has_failed or start.has_sizes):
        return False  # A back end may be loaded only once the model asks for it.
    return bool(_BEGINS.search(line))


def read_server_log(text: str) -> ServerLog | None:
    """None if the text is no log of a load."""
    text = plain_text(text)
    starts = [Start()]
    for offset, line in _telling_lines(text):
        if _begins_another(line, starts[-1]):
            starts.append(Start())
        start = starts[-1]
        start.feed(line)
        if start.offset is None and (start.has_begun or _BEGINS.search(line)):
            start.offset = offset
    begun = [start for start in starts if start.has_begun]
    return ServerLog(text, begun) if begun else None
