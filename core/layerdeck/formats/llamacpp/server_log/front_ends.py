"""What LM Studio, Ollama and KoboldCpp add to llama.cpp's log, or write in its place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from layerdeck.base.units import MIB, parse_size

LM_STUDIO, OLLAMA, KOBOLDCPP = "LM Studio", "Ollama", "KoboldCpp"
BEGINS = re.compile(r'Welcome to KoboldCpp|\[LM Studio\] GPU Configuration|msg="system memory"')
_SIGNS = {
    LM_STUDIO: re.compile(r"\[LM Studio\]|lmstudio-llama-cpp"),
    OLLAMA: re.compile(r"level=[A-Z]+ source=\w+\.go:"),
    KOBOLDCPP: re.compile(r"KoboldCpp|Kobold API"),
}
_COUNT = "([0-9]{1,9})"
_SETTINGS = {
    "context": re.compile(rf"(?:context length '|\bKvSize:|\bcontextsize=){_COUNT}"),
    "micro_batch": re.compile(rf"(?:\bBatchSize:|\b(?:blas)?batchsize=){_COUNT}"),
    "slots": re.compile(rf"\bParallel:{_COUNT}"),
    "flash_attention": re.compile(r"\bFlashAttention:(true|false)"),
    "cache_k": re.compile(r"\bKvCacheType:(\w{1,12})"),
    "cache_v": re.compile(r"\bKvCacheType:(\w{1,12})"),
}
_GPU_LAYERS = re.compile(rf"(?:Num Offload Layers: |\bGPULayers:|\bgpulayers=){_COUNT}")
_CPU_EXPERTS = re.compile(r"(?:Num CPU Expert Layers: |\bmoecpu=)([0-9]{1,3})")
_SIZE = r'"([0-9]{1,9}(?:\.[0-9]{1,3})? [KMG]iB)"'
_OLLAMA_CARD = re.compile(rf'msg="gpu memory" id=(\S+) library=(\w{{1,10}}) .*\bfree={_SIZE}')
_OLLAMA_HOST = re.compile(rf'msg="system memory" .*?\bfree={_SIZE}')
_OLLAMA_BUFFER = re.compile(
    rf'msg="(model weights|kv cache|compute graph)" device=(\w+) size={_SIZE}'
)
_OLLAMA_PARTS = {"model weights": "model", "kv cache": "KV", "compute graph": "compute"}
_OLLAMA_ARCHITECTURE = re.compile(r"\barchitecture=(\S{1,60}) file_type=")


@dataclass
class FrontEnd:
    """What it asked llama.cpp for. Where llama.cpp's own lines differ, those count."""

    name: str = ""  # empty for llama.cpp's own programs
    settings: dict[str, str] = field(default_factory=dict)
    gpu_layers: int | None = None
    cpu_experts: int | None = None
    _cards: list[str] = field(default_factory=list)

    def feed(self, line: str) -> None:
        self.name = self.name or next((n for n, sign in _SIGNS.items() if sign.search(line)), "")
        if not self.name:
            return
        for name, pattern in _SETTINGS.items():
            if found := pattern.search(line):
                self.settings[name] = found[1]
        if found := _GPU_LAYERS.search(line):
            self.gpu_layers = int(found[1])
        elif "Num Offload Layers: max" in line:
            self.gpu_layers = -1
        if found := _CPU_EXPERTS.search(line):
            self.cpu_experts = int(found[1])

    def restated(self, line: str) -> Iterator[str]:
        """Ollama's own engine has other words, so this gives llama.cpp's for the same facts."""
        if self.name != OLLAMA:
            return
        if found := _OLLAMA_CARD.search(line):
            self._cards += [] if found[1] in self._cards else [found[1]]
            name = f"{found[2].replace('Metal', 'MTL')}{self._cards.index(found[1])}"
            yield f"using device {name} () - {parse_size(found[3]) // MIB} MiB free"
        elif found := _OLLAMA_HOST.search(line):
            yield f"  - CPU : CPU (0 MiB, {parse_size(found[1]) // MIB} MiB free)"
        elif found := _OLLAMA_BUFFER.search(line):
            part, mib = _OLLAMA_PARTS[found[1]], parse_size(found[3]) / MIB
            yield f"llama_: {found[2]} {part} buffer size = {mib:.2f} MiB"
        elif found := _OLLAMA_ARCHITECTURE.search(line):
            yield f"print_info: arch = {found[1]}"
