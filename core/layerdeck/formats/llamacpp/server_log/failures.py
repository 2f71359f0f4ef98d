"""Finds the allocations that failed. Each takes several lines, of which any may be missing.

Mirrors ggml-alloc.c: ggml_gallocr_reserve_n_impl; ggml-cuda.cu: *_buffer_type_alloc_buffer
"""

import re
from dataclasses import dataclass
from enum import Enum

from layerdeck.base.units import MIB
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import CPU


class Purpose(Enum):
    """What the memory was wanted for."""

    WEIGHTS = "weights"
    CACHE = "cache"
    STATE = "recurrent state"
    EXPERT_CACHE = "expert cache"
    COMPUTE = "compute"
    OUTPUT = "output"
    SCRATCH = "scratch"  # what a back end takes while it computes, outside llama.cpp's buffers
    UNKNOWN = "unknown"


@dataclass
class Failure:
    buffer: str = ""  # empty where the log names none
    size: int | None = None
    purpose: Purpose = Purpose.UNKNOWN
    owner: Owner = Owner.MODEL
    retried: bool = False  # The program went on to try again with less.


_MEBIBYTES = r"(?P<mib>[0-9]{1,12}(?:[.,][0-9]{1,6})?)"
_BYTES = r"(?P<bytes>[0-9]{1,19})"
# A back end speaks first, then ggml names the buffer, and last llama.cpp says what it was for.
_BY_A_BACK_END = (
    (rf"allocating {_MEBIBYTES} MiB on device (?P<card>[0-9]{{1,2}}): \w+ failed", ""),
    (rf"ggml_vulkan: (?:Device m|M)emory allocation of size {_BYTES} failed", ""),
    (rf"error: failed to allocate buffer, size = +{_MEBIBYTES} MiB", "MTL0"),
    (rf"failed to allocate Metal buffer of {_BYTES} bytes", "MTL0"),
    (rf"ggml-hex: (?P<session>HTP\S{{1,5}}) buffer mapping failed.* size {_BYTES}", ""),
    (rf"insufficient memory \(attempted to allocate +{_MEBIBYTES} MB", CPU),
    (rf"failed to allocate buffer of size {_BYTES}", CPU),
)
_REQUESTS = [(re.compile(pattern), buffer) for pattern, buffer in _BY_A_BACK_END]
_BY_GGML = re.compile(
    rf"failed to allocate (?!output )(?P<buffer>\S{{1,80}}) buffer of size {_BYTES}"
)
_PURPOSES = {
    re.compile(r"unable to allocate (?P<buffer>\S{1,80}) buffer"): Purpose.WEIGHTS,
    re.compile(r"failed to allocate buffer for (?:lora|control vector)"): Purpose.WEIGHTS,
    re.compile(r"failed to allocate buffer for (?:rs cache|recurrent)"): Purpose.STATE,
    re.compile(r"failed to allocate (?:buffer for )?(?:the )?MoE cache"): Purpose.EXPERT_CACHE,
    re.compile(r"failed to allocate buffer for "): Purpose.CACHE,
    re.compile(r"failed to allocate compute (?:pp |tg )?buffers"): Purpose.COMPUTE,
    re.compile(r"failed to allocate output buffer"): Purpose.OUTPUT,
}
_SCRATCH = re.compile(
    r"(?:CUDA|ROCm|MUSA) error: (?:out of memory|the resource allocation failed)"
    r"|CUBLAS_STATUS_ALLOC_FAILED|ErrorOutOfDeviceMemory|CommandBufferCallbackErrorOutOfMemory"
)
_CURRENT_CARD = re.compile(r"current device: ([0-9]{1,2})\b")
_HOST = re.compile(r"std::bad_alloc|mmap failed: Cannot allocate memory|(?i:oom-kill)")
_OWNERS = {
    re.compile(r"failed to (?:load draft model|create (?:MTP|draft) context)"): Owner.DRAFT,
    re.compile(r"failed to load multimodal model"): Owner.PROJECTOR,
    re.compile(r"buffer for (?:lora|control vector)"): Owner.ADAPTER,
}
_STAGES = {
    "loading model tensors": Purpose.WEIGHTS,
    "load_hparams: model size": Purpose.WEIGHTS,
    "output buffer size": Purpose.CACHE,
    "reserving ...": Purpose.COMPUTE,
    "model loaded": Purpose.UNKNOWN,
}
# All three back ends are one code, whose messages give only a card's number.
_CARD_KIND = re.compile(r"\b(CUDA|ROCm|MUSA)(?:[0-9]| devices| error)")


def _size(found: re.Match[str]) -> int:
    if mebibytes := found.groupdict().get("mib"):
        return round(float(mebibytes.replace(",", ".")) * MIB)
    return int(found["bytes"])


class Failures:
    def __init__(self) -> None:
        self.found: list[Failure] = []
        self._open: Failure | None = None  # later lines may still tell more of it
        self._stage = Purpose.UNKNOWN
        self._card_kind = "CUDA"

    def feed(self, line: str, owner: Owner) -> None:
        """`owner` is what the log is loading at this line."""
        if kind := _CARD_KIND.search(line):
            self._card_kind = kind[1]
        if stage := next((stage for text, stage in _STAGES.items() if text in line), None):
            self._stage, self._open = stage, None
        elif "retrying without pipeline parallelism" in line:
            failure = self._current(owner)
            failure.purpose, failure.retried, self._open = Purpose.COMPUTE, True, None
        elif "applying backoff" in line:
            for failure in self.found:
                failure.retried, self._open = True, None
        else:
            self._feed_failure(line, owner)
            self._feed_owner(line)

    def _current(self, owner: Owner) -> Failure:
        if self._open is None:
            self._open = Failure(purpose=self._stage, owner=owner)
            self.found.append(self._open)
        return self._open

    def _request(self, buffer: str, size: int, owner: Owner) -> Failure:
        """Lines that give about the same size tell of the same request."""
        if self._open and self._open.size is not None and abs(self._open.size - size) > MIB:
            self._open = None
        failure = self._current(owner)
        failure.buffer, failure.size = buffer or failure.buffer, size
        return failure

    def _feed_failure(self, line: str, owner: Owner) -> None:
        if found := _BY_GGML.search(line):
            failure = self._request(found["buffer"], _size(found), owner)
            if "gallocr" in line:
                failure.purpose = Purpose.COMPUTE
            return
        for pattern, buffer in _REQUESTS:
            if found := pattern.search(line):
                card = found.groupdict().get("card")
                buffer = found.groupdict().get("session") or buffer
                self._request(f"{self._card_kind}{card}" if card else buffer, _size(found), owner)
                return
        for pattern, purpose in _PURPOSES.items():
            if found := pattern.search(line):
                failure = self._current(owner)
                failure.purpose = purpose
                failure.buffer = failure.buffer or found.groupdict().get("buffer", "")
                return
        self._feed_sizeless(line, owner)

    def _feed_sizeless(self, line: str, owner: Owner) -> None:
        if _SCRATCH.search(line) and self._open is None:
            failure = self._current(owner)
            failure.purpose = Purpose.SCRATCH
            failure.buffer = "MTL0" if "CommandBuffer" in line else ""
        elif (card := _CURRENT_CARD.search(line)) and self._open and not self._open.buffer:
            self._open.buffer = f"{self._card_kind}{card[1]}"
        elif _HOST.search(line) and self._open is None and "prompt cache" not in line:
            self._current(owner).buffer = CPU

    def _feed_owner(self, line: str) -> None:
        for pattern, owner in _OWNERS.items():
            if self._open and pattern.search(line):
                self._open.owner = owner
