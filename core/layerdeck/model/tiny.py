"""Generates a small MoE with random weights. It loads and runs, and talks nonsense."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerdeck.base.files import cache_dir, make_folder, write_atomically
from layerdeck.base.ggml_types import BY_NAME
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.writer import encode_model, encode_value

_WIDTH, _HEADS, _KV_HEADS, _EXPERTS, _EXPERT_WIDTH = 256, 4, 2, 8, 256
LAYERS = 8
_UNKNOWN, _NORMAL, _CONTROL, _BYTE = 2, 1, 3, 6
_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] }}: {{ message['content'] }}\n{% endfor %}"
    "assistant:"
)


class _Token(NamedTuple):
    text: str
    kind: int


def _vocabulary() -> list[_Token]:
    tokens = [_Token("<unk>", _UNKNOWN), _Token("<s>", _CONTROL), _Token("</s>", _CONTROL)]
    tokens += [_Token(f"<0x{byte:02X}>", _BYTE) for byte in range(256)]
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    pieces = ["▁", *map(chr, range(33, 127)), *syllables, *("▁" + s for s in syllables)]
    pieces += ["▁" + a + b for a in syllables[::3] for b in syllables[::5]]
    return (tokens + [_Token(piece, _NORMAL) for piece in pieces])[:768]


def _metadata(layers: int, vocabulary: list[_Token]) -> dict[str, bytes]:
    counts = {
        "block_count": layers,
        "context_length": 4096,
        "embedding_length": _WIDTH,
        "feed_forward_length": _EXPERT_WIDTH,
        "expert_feed_forward_length": _EXPERT_WIDTH,
        "expert_shared_feed_forward_length": _EXPERT_WIDTH,
        "attention.head_count": _HEADS,
        "attention.head_count_kv": _KV_HEADS,
        "expert_count": _EXPERTS,
        "expert_used_count": 2,
    }
    return {
        "general.architecture": encode_value("str", "qwen2moe"),
        "general.name": encode_value("str", "Tiny MoE (random weights)"),
        **{f"qwen2moe.{key}": encode_value("u32", count) for key, count in counts.items()},
        "qwen2moe.attention.layer_norm_rms_epsilon": encode_value("f32", 1e-6),
        "tokenizer.ggml.model": encode_value("str", "llama"),
        "tokenizer.ggml.tokens": encode_value("str", [token.text for token in vocabulary]),
        "tokenizer.ggml.token_type": encode_value("i32", [token.kind for token in vocabulary]),
        "tokenizer.ggml.scores": encode_value("f32", [len(token.text) for token in vocabulary]),
        "tokenizer.chat_template": encode_value("str", _TEMPLATE),
    }


def _tensors(layers: int, vocabulary_size: int) -> list[TensorInfo]:
    kv_width = _WIDTH // _HEADS * _KV_HEADS
    widen, narrow = (_WIDTH, _EXPERT_WIDTH), (_EXPERT_WIDTH, _WIDTH)
    block: dict[str, tuple[int, ...]] = {
        "attn_norm": (_WIDTH,),
        "attn_q": (_WIDTH, _WIDTH),
        "attn_k": (_WIDTH, kv_width),
        "attn_v": (_WIDTH, kv_width),
        "attn_output": (_WIDTH, _WIDTH),
        "ffn_norm": (_WIDTH,),
        "ffn_gate_inp": (_WIDTH, _EXPERTS),
        "ffn_gate_inp_shexp": (_WIDTH,),
        "ffn_gate_shexp": widen,
        "ffn_up_shexp": widen,
        "ffn_down_shexp": narrow,
        "ffn_gate_exps": (*widen, _EXPERTS),
        "ffn_up_exps": (*widen, _EXPERTS),
        "ffn_down_exps": (*narrow, _EXPERTS),
    }
    shapes: dict[str, tuple[int, ...]] = {
        "token_embd": (_WIDTH, vocabulary_size),
        "output_norm": (_WIDTH,),
        "output": (_WIDTH, vocabulary_size),
    }
    shapes |= {f"blk.{n}.{stem}": shape for n in range(layers) for stem, shape in block.items()}
    tensors = []
    for name, shape in shapes.items():
        kind = BY_NAME["F32" if len(shape) == 1 or "_inp" in name else "Q8_0"]
        tensors.append(TensorInfo(f"{name}.weight", shape, kind, kind.size(shape)))
    return tensors


def encode_tiny_model(layers: int = LAYERS, texts: Mapping[str, str] | None = None) -> bytes:
    """`texts` adds to its metadata, or replaces some."""
    random = np.random.default_rng(0)
    vocabulary = _vocabulary()

    def weights(tensor: TensorInfo) -> bytes:
        if not tensor.type.quantized:
            centre = 1.0 if "norm" in tensor.name else 0.0
            return random.normal(centre, 0.1, tensor.nbytes // 4).astype("<f4").tobytes()
        blocks = np.zeros(tensor.nbytes // 34, dtype=[("scale", "<f2"), ("values", "i1", 32)])
        blocks["scale"] = 0.001
        blocks["values"] = random.integers(-127, 128, (len(blocks), 32))
        if tensor.name == "output.weight":
            # Raw bytes and end-of-text get no score, so that replies are long and printable.
            special = sum(1 for token in vocabulary if token.kind != _NORMAL)
            blocks["scale"][: special * _WIDTH // 32] = 0
        return blocks.tobytes()

    tensors = _tensors(layers, len(vocabulary))
    metadata = _metadata(layers, vocabulary)
    metadata |= {key: encode_value("str", text) for key, text in (texts or {}).items()}
    return encode_model(metadata, tensors, weights)


def cached_tiny_model() -> Path:
    """A copy that differs in any byte is made again, since damaged weights show nowhere else."""
    path = make_folder(cache_dir() / "samples") / "tiny-moe-random-Q8_0.gguf"
    content = encode_tiny_model()
    with suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return path
        path.unlink()  # If it is a link, what it leads to is not ours to replace.
    write_atomically(path, content)
    return path
