"""Generates MoE models with random weights. They load and run, and talk nonsense.

It is slow to import.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.ggml_types import BY_NAME
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.writer import encode_value, model_parts

_UNKNOWN, _NORMAL, _CONTROL, _BYTE = 2, 1, 3, 6
_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] }}: {{ message['content'] }}\n{% endfor %}"
    "assistant:"
)
_Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])
_Q4_K_BLOCK = np.dtype(
    [("scale", "<f2"), ("offset", "<f2"), ("sub_scales", "u1", 12), ("values", "u1", 128)]
)
_DISTINCT_BLOCKS = 100_003  # Larger tensors repeat them. It is prime, so that no rows are alike.


class Shape(NamedTuple):
    name: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    experts: int
    experts_used: int
    expert_width: int
    shared_width: int = 256
    context: int = 4096
    weights: str = "Q8_0"  # or Q4_K, for the layers' matrices
    skew: float = 0.0  # how far all embeddings lean one way, which makes some experts busier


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


def _metadata(shape: Shape, vocabulary: list[_Token]) -> dict[str, bytes]:
    counts = {
        "block_count": shape.layers,
        "context_length": shape.context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.expert_width,
        "expert_feed_forward_length": shape.expert_width,
        "expert_shared_feed_forward_length": shape.shared_width,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "expert_count": shape.experts,
        "expert_used_count": shape.experts_used,
    }
    return {
        "general.architecture": encode_value("str", "qwen2moe"),
        "general.name": encode_value("str", shape.name),
        **{f"qwen2moe.{key}": encode_value("u32", count) for key, count in counts.items()},
        "qwen2moe.attention.layer_norm_rms_epsilon": encode_value("f32", 1e-6),
        "tokenizer.ggml.model": encode_value("str", "llama"),
        "tokenizer.ggml.tokens": encode_value("str", [token.text for token in vocabulary]),
        "tokenizer.ggml.token_type": encode_value("i32", [token.kind for token in vocabulary]),
        "tokenizer.ggml.scores": encode_value("f32", [len(token.text) for token in vocabulary]),
        "tokenizer.chat_template": encode_value("str", _TEMPLATE),
    }


def _tensors(shape: Shape, vocabulary_size: int) -> list[TensorInfo]:
    width = shape.width
    kv_width = width // shape.heads * shape.kv_heads
    block: dict[str, tuple[int, ...]] = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (width, kv_width),
        "attn_v": (width, kv_width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate_inp": (width, shape.experts),
        "ffn_gate_inp_shexp": (width,),
        "ffn_gate_shexp": (width, shape.shared_width),
        "ffn_up_shexp": (width, shape.shared_width),
        "ffn_down_shexp": (shape.shared_width, width),
        "ffn_gate_exps": (width, shape.expert_width, shape.experts),
        "ffn_up_exps": (width, shape.expert_width, shape.experts),
        "ffn_down_exps": (shape.expert_width, width, shape.experts),
    }
    sizes: dict[str, tuple[int, ...]] = {
        "token_embd": (width, vocabulary_size),
        "output_norm": (width,),
        "output": (width, vocabulary_size),
    }
    sizes |= {f"blk.{n}.{stem}": size for n in range(shape.layers) for stem, size in block.items()}
    tensors = []
    for name, size in sizes.items():
        quantized = shape.weights if name.startswith("blk.") else "Q8_0"
        kind = BY_NAME["F32" if len(size) == 1 or "_inp" in name else quantized]
        tensors.append(TensorInfo(f"{name}.weight", size, kind, kind.size(size)))
    return tensors


def _q4_k_weights(random: np.random.Generator, nbytes: int) -> bytes:
    """Small ones around 0, so that each token's own embedding still steers the last router."""
    count = nbytes // _Q4_K_BLOCK.itemsize
    blocks = np.zeros(min(count, _DISTINCT_BLOCKS), _Q4_K_BLOCK)
    blocks["scale"] = 2.0**-16
    blocks["offset"] = 7.5 * 2.0**-16
    blocks["sub_scales"] = 255
    blocks["values"] = np.frombuffer(random.bytes(len(blocks) * 128), np.uint8).reshape(-1, 128)
    return np.resize(blocks.view(np.uint8), nbytes).tobytes()


def generate(shape: Shape, texts: Mapping[str, str] | None = None) -> Iterator[bytes]:
    """The file, piece by piece. `texts` adds to its metadata, or replaces some."""
    random = np.random.default_rng(0)
    vocabulary = _vocabulary()

    def weights(tensor: TensorInfo) -> bytes:
        if not tensor.type.quantized:
            centre = 1.0 if "norm" in tensor.name else 0.0
            return random.normal(centre, 0.1, tensor.nbytes // 4).astype("<f4").tobytes()
        if tensor.type.name == "Q4_K":
            return _q4_k_weights(random, tensor.nbytes)
        blocks = np.zeros(tensor.nbytes // _Q8_0_BLOCK.itemsize, _Q8_0_BLOCK)
        blocks["scale"] = 0.001
        values = random.integers(-127, 128, (len(blocks), 32))
        if shape.skew and tensor.name == "token_embd.weight":
            blocks["scale"] = 0.03
            values = values * (1 - shape.skew) + 127 * shape.skew
        if shape.skew and tensor.name == "output.weight":
            values[:, 16:] = -values[:, :16]  # So the lean favours no token, and replies wander.
        blocks["values"] = values
        if tensor.name == "output.weight":
            # Raw bytes and end-of-text get no score, so that replies are long and printable.
            special = sum(1 for token in vocabulary if token.kind != _NORMAL)
            blocks["scale"][: special * shape.width // 32] = 0
        return blocks.tobytes()

    metadata = _metadata(shape, vocabulary)
    metadata |= {key: encode_value("str", text) for key, text in (texts or {}).items()}
    return model_parts(metadata, _tensors(shape, len(vocabulary)), weights)


def write_generated(path: Path, shape: Shape) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(generate(shape))
    except OSError as error:
        raise InputError(f"Can't write {path}: {os_reason(error)}.") from None
