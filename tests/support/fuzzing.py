"""What the fuzzers feed and drive. A target may raise InputError, and nothing else."""

import json
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from io import BytesIO, StringIO
from pathlib import Path
from random import Random
from typing import Protocol

from layerdeck.base.errors import InputError
from layerdeck.base.files import decode_text
from layerdeck.base.ggml_types import BY_ID, BY_NAME, GgmlType
from layerdeck.cli.browse import inspect
from layerdeck.explain.explanation import open_log, read_only
from layerdeck.explain.rebuild import rebuild
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.formats.llamacpp.server_log.text import read_log_stream
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.hardware.machine import described, parse_device
from layerdeck.memory.checks import notes_for
from layerdeck.memory.instant import instant_estimate
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.shards import open_file
from layerdeck.model.summary import model_facts
from layerdeck.model.writer import encode_header, encode_value
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.edits import new_plan, set_cpu_experts
from layerdeck.plan.file import plan_from_text, plan_to_text
from layerdeck.plan.groups import lane_groups
from layerdeck.plan.plan import Plan
from layerdeck.workflows.assemble import Request
from support.mutators import mutate_bytes, mutate_text
from support.plans import random_plan

MACHINE = described(map(parse_device, ("CPU=64G", "CUDA0=24G", "CUDA1=12G", "RPC0=8G")))
_NPU_MACHINE = described(map(parse_device, ("CPU=16G", "HTP0=3G")))
_COUNTS = (
    *("block_count", "expert_count", "expert_used_count", "context_length", "vocab_size"),
    *("nextn_predict_layers", "embedding_length", "attention.head_count", "attention.key_length"),
)
_KEYS = (
    *(f"llama.{key}" for key in _COUNTS),
    *("general.architecture", "general.type", "general.name", "general.alignment"),
    *("split.count", "split.no", "split.tensors.count", "tokenizer.ggml.tokens"),
)
_VALUES = (
    *(encode_value("u64", number) for number in (0, 1, 2, 3, 600, 2**32, 2**64 - 1)),
    *(encode_value("str", text) for text in ("", "clip", "adapter", "<b>\n\0", "gemma3n")),
    *(encode_value("f32", number) for number in (2.0, float("nan"), float("inf"))),
    *(encode_value("u32", items) for items in ([], [1, 2], [0] * 1100)),
    *(encode_value("i32", -1), encode_value("bool", True), encode_value("str", ["a"] * 1100)),
)
_NAMES = (
    *("blk.0.", "blk.01.attn_q.weight", "blk.4095.x", "blk.99999999999.x", "blk.-1.x", "blk.٣.x"),
    *("v.blk.0.attn_q.weight", "enc.blk.1.ffn_up.weight", "a,b=c", "(", "\n", "\0", "模型", "."),
    *("blk.2.ffn_up_exps.weight", "per_layer_token_embd.weight", "rope_freqs.weight"),
)
POSTED = (
    "CUDA_VISIBLE_DEVICES=0,1 ./llama-server -m ~/m.gguf \\\n  -ngl 99 -ts 3,1 -c 32768 -fa on \\\n"
    '  -ot "blk\\.(0|1)\\.ffn_.*_exps=CUDA0,exps=CPU" -ctk q8_0 -ub 2048 --no-mmap # fast\n',
    '#!/bin/bash\nN=2\nM="/m/a b.gguf"\nARGS=(-ngl $((N * 2 + 1)) -sm row -mg 1)\n'
    'exec numactl --interleave=all llama-server -m "${M:-x}" "${ARGS[@]}" 2>&1 | tee log\n',
    '@echo off\nset "M=C:\\m\\a.gguf"\nset /a N=1+1\nllama-server.exe -m "%M%" ^\n'
    ' --n-cpu-moe %N% -ot "blk\\.[0-1]\\.attn=CPU" -np 2\npause\n',
    "$env:GGML_CUDA_NO_PINNED = '1'\n$a = @('-ngl', 2)\n& .\\llama-server.exe `\n -m a.gguf @a\n",
    "Try:\n```sh\n$ docker run --gpus all -v /m:/models -e LLAMA_ARG_CTX_SIZE=8192 "
    "llama.cpp:server-cuda -m /models/a.gguf -cmoe -dev CUDA1,CUDA0\n```\n",
    "llama-bench -m a.gguf -ngl 1,2 -ts 1/1 -ot 'exps=CPU;attn=CUDA0' -p 512 -n 0-128+64 -fa 1\n",
    "case $1 in\n a) C=1 ;;\n *) [ -f x ] && C=2 ;;\nesac\nsh -c 'llama-server -m a.gguf -c $C'\n",
    'set C=1\nif "%1"=="s" (\n set C=2\n) else (\n set /p C=\n)\nllama-server.exe -c %C%\n',
    "LLAMA_ARG_MODEL=/m/a.gguf\nLLAMA_ARG_N_GPU_LAYERS=2\nLLAMA_ARG_N_CPU_MOE=1\n",
    "macros:\n  base: &b llama-server --port ${PORT}\nmodels:\n  a:\n    env: [A=1]\n"
    "    cmd: |\n      ${base} -m a.gguf\n      -ngl 2\n  b: {cmd: *b}\n",
    "version = 1\n[*]\nc = 4096\n[a]\nmodel = a.gguf\nn-cpu-moe = 1 ; few\not = attn=CPU\n",
)
_LAUNCHERS = Path(__file__).parent.parent / "formats" / "launchers"
_LOGS = Path(__file__).parent.parent / "explain" / "logs"
LOG = """\
load_tensors: offloaded 3/3 layers to GPU
load_tensors:   CPU_Mapped model buffer size =   512.25 MiB
load_tensors:        CUDA0 model buffer size =  1024.00 MiB
load_tensors: RPC0[127.0.0.1:50052] model buffer size =  64.00 MiB
llm_load_tensors:      CUDA1 buffer size =  100,50 MiB
llama_context:  CUDA_Host  output buffer size =     0.58 MiB
llama_kv_cache:      CUDA0 KV buffer size =   384.00 MiB
llama_memory_recurrent:  HTP0-REPACK RS buffer size =   12.00 MiB
0.01.2 I sched_reserve:      CUDA0 compute buffer size =   300.75 MiB
sched_reserve:  CUDA_Host compute buffer size =    12.01 MiB
"""


def small_parts() -> tuple[dict[str, bytes], list[TensorInfo]]:
    """The metadata and tensors of a two-layer MoE of a few kilobytes."""
    encoded = {"general.architecture": encode_value("str", "llama")}
    encoded |= {f"llama.{key}": encode_value("u32", 2) for key in _COUNTS[:3]}
    encoded["tokenizer.ggml.tokens"] = encode_value("str", ["a", "b"])
    stems = ("attn_norm", "attn_q", "ffn_gate_inp", "ffn_up_exps", "ffn_down_exps")
    names = ["token_embd", "output_norm", "output"]
    names += [f"blk.{layer}.{stem}" for layer in range(2) for stem in stems]
    kind = BY_NAME["Q8_0"]
    return encoded, [TensorInfo(f"{name}.weight", (32, 2), kind, 68) for name in names]


def file_bytes(encoded: dict[str, bytes], tensors: list[TensorInfo]) -> bytes:
    return encode_header(encoded, tensors) + bytes(sum(t.nbytes + 31 & ~31 for t in tensors))


def _use(plan: Plan) -> None:
    notes_for(instant_estimate(plan))
    lane_groups(plan)
    compile_plan(plan)


def _exports(plan: Plan) -> list[str]:
    texts = []
    for target in FORMATS.values():
        with suppress(InputError):
            texts.append(target.write(plan, Dialect()).text)
    return texts


class Target(Protocol):
    def make(self, rng: Random) -> bytes: ...

    def run(self, data: bytes) -> None: ...


class Headers:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "fuzzed.gguf"

    def make(self, rng: Random) -> bytes:
        """Most damage to bytes is refused at once, so half the files are well-formed but odd."""
        encoded, tensors = small_parts()
        for _ in range(rng.randrange(4)):
            encoded[rng.choice(_KEYS)] = rng.choice(_VALUES)
        if rng.random() < 0.2:
            del encoded[rng.choice(list(encoded))]
        for at in rng.sample(range(len(tensors)), rng.randrange(3)):
            kind = rng.choice((*BY_ID.values(), GgmlType(144, "fork", 1, 1)))
            shape = rng.choice(((), (0,), (256,), (256, 0), (256, 1, 2), (256, 1, 1, 2)))
            name = rng.choice((tensors[at].name, rng.choice(_NAMES)))
            tensors[at] = TensorInfo(name, shape, kind, kind.size(shape))
        if rng.random() < 0.3:
            tensors = rng.sample(tensors, rng.randrange(len(tensors)))
        data, end = file_bytes(encoded, tensors), len(encode_header(encoded, tensors))
        return mutate_bytes(data[:end], rng) + data[end:] if rng.random() < 0.5 else data

    def run(self, data: bytes) -> None:
        self._path.write_bytes(data)
        model = open_file(self._path)
        model_facts(model)
        with redirect_stdout(StringIO()) as output:
            inspect.main([str(self._path), "--json"], standalone_mode=False)
        assert len(json.loads(output.getvalue())["tensors"]) == len(model.tensors)
        for machine in (MACHINE, _NPU_MACHINE):
            plan = new_plan(model, machine)
            _use(plan)
            _use(set_cpu_experts(plan, model.layer_count))


class Commands:
    """Commands, configs and plan files."""

    def __init__(self, folder: Path) -> None:
        path = folder / "small.gguf"
        path.write_bytes(file_bytes(*small_parts()))
        self._model = open_file(path)
        plans = [random_plan(self._model, MACHINE, Random(seed)) for seed in range(6)]
        self._seeds = [text for plan in plans for text in _exports(plan)]
        launchers = [path.read_text("utf-8") for path in sorted(_LAUNCHERS.iterdir())]
        self._seeds += [*POSTED, *launchers, *map(plan_to_text, plans)] * 3

    def make(self, rng: Random) -> bytes:
        return mutate_text(rng.choice(self._seeds), self._seeds, rng).encode()

    def run(self, data: bytes) -> None:
        text = decode_text(data, "The text")
        if "[[machine" in text:
            plans = [plan_from_text(text, "plan.toml", lambda _: self._model)[0]]
        else:
            candidates = read_import(text)[:3]
            plans = [apply_flags([c.flags], self._model, MACHINE).plan for c in candidates]
        for plan in plans:
            _use(plan)
            for written in (plan_to_text(plan), *_exports(plan)):
                written.encode(errors="surrogateescape")  # as saving does


class Logs:
    """Logs go on to their explanation and their rebuilt plan, but not to the engine."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "small.gguf"
        self._path.write_bytes(file_bytes(*small_parts()))
        self._seeds = [LOG, *(path.read_text("utf-8") for path in sorted(_LOGS.glob("*.log")))]

    def make(self, rng: Random) -> bytes:
        parts = rng.choices(self._seeds, k=rng.choice((1, 1, 1, 2)))
        if rng.random() < 0.2:
            parts.insert(0, rng.choice(POSTED))
        text = "".join(parts)
        if rng.random() < 0.3:  # People post a part of a log.
            text = text[rng.randrange(len(text)) :][: rng.choice((100, 1000, 10_000))]
        data = mutate_text(text, self._seeds, rng).encode()
        return mutate_bytes(data, rng) if rng.random() < 0.2 else data

    def run(self, data: bytes) -> None:
        log = open_log(read_log_stream(BytesIO(data), "The log"))
        explanation = read_only(log)
        assert explanation.notes
        for buffer in explanation.buffers:
            assert min(buffer.weights, buffer.context, buffer.compute) >= 0
        _use(
            rebuild(
                log, Request(str(self._path), typed=parse_flags(["-c", "512"])), lambda: MACHINE
            ).plan
        )


TARGETS: dict[str, Callable[[Path], Target]] = {
    "gguf": Headers,
    "commands": Commands,
    "logs": Logs,
}
