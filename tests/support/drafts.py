"""Sparse draft files for the samples, with the shapes of published ones."""

import copy
from pathlib import Path
from typing import Any

from layerdeck.model.model import Model
from layerdeck.model.samples import Skeleton, skeleton
from support.skeletons import write_sample

_HEADS, _KV_HEADS, _HEAD_WIDTH, _FEED_FORWARD = 32, 8, 128, 6144


def _block(layers: str, width: int, input_width: int) -> list[list[Any]]:
    shapes = {
        "attn_norm": [width],
        "attn_q": [input_width, _HEADS * _HEAD_WIDTH],
        "attn_k": [input_width, _KV_HEADS * _HEAD_WIDTH],
        "attn_v": [input_width, _KV_HEADS * _HEAD_WIDTH],
        "attn_output": [_HEADS * _HEAD_WIDTH, width],
        "ffn_norm": [width],
        "ffn_gate": [width, _FEED_FORWARD],
        "ffn_up": [width, _FEED_FORWARD],
        "ffn_down": [_FEED_FORWARD, width],
    }
    return [_row(f"blk.{{i}}.{stem}", shape, layers) for stem, shape in shapes.items()]


def _row(name: str, shape: list[int], layers: str = "") -> list[Any]:
    return [f"{name}.weight", layers, shape, "F32" if len(shape) == 1 else "Q8_0"]


def _draft(
    target: Skeleton, architecture: str, own: dict[str, Any], tensors: list[list[Any]]
) -> Skeleton:
    values = {
        "context_length": ["u32", 262144],
        "embedding_length": ["u32", target.model().number("embedding_length")],
        "feed_forward_length": ["u32", _FEED_FORWARD],
        "attention.head_count": ["u32", _HEADS],
        "attention.head_count_kv": ["u32", _KV_HEADS],
        "attention.key_length": ["u32", _HEAD_WIDTH],
        "attention.value_length": ["u32", _HEAD_WIDTH],
        "attention.layer_norm_rms_epsilon": ["f32", 1e-6],
        **own,
    }
    metadata = {k: v for k, v in target.spec["metadata"].items() if k.startswith("tokenizer.")}
    metadata["tokenizer.ggml.mask_token_id"] = ["u32", 100]
    metadata["general.architecture"] = ["str", architecture]
    metadata |= {f"{architecture}.{key}": value for key, value in values.items()}
    spec = {"metadata": metadata, "tensors": tensors, "shards": 1, "vocab": target.spec["vocab"]}
    return Skeleton(f"{architecture}-for-{target.name}", spec)


def _spread(model: Model, count: int) -> list[int]:
    return [1 + n * (model.trunk_layer_count - 3) // (count - 1) for n in range(count)]


def write_dflash(name: str, folder: Path, full_tokenizer: bool = False) -> Path:
    """Five layers, which borrow the sample's embeddings and output."""
    target = skeleton(name)
    width = target.model().number("embedding_length")
    own = {
        "block_count": ["u32", 5],
        "block_size": ["u32", 16],
        "target_layers": ["i32", _spread(target.model(), 5)],
    }
    tensors = [
        _row("fc", [5 * width, width]),
        _row("enc.output_norm", [width]),
        _row("output_norm", [width]),
        _row("blk.{i}.attn_q_norm", [_HEAD_WIDTH], "0-4"),
        _row("blk.{i}.attn_k_norm", [_HEAD_WIDTH], "0-4"),
        *_block("0-4", width, width),
    ]
    return write_sample(_draft(target, "dflash", own, tensors), folder, full_tokenizer)


def write_eagle3(name: str, folder: Path, full_tokenizer: bool = False) -> Path:
    """One layer with an output of its own, which borrows the sample's embeddings."""
    target = skeleton(name)
    width = target.model().number("embedding_length")
    own = {
        "block_count": ["u32", 1],
        "target_hidden_size": ["u32", width],
        "target_layers": ["i32", _spread(target.model(), 3)],
    }
    tensors = [
        _row("fc", [3 * width, width]),
        _row("output_norm", [width]),
        _row("output", [width, target.spec["vocab"]["size"]]),
        _row("blk.{i}.attn_norm_2", [width], "0"),
        *_block("0", width, 2 * width),
    ]
    return write_sample(_draft(target, "eagle3", own, tensors), folder, full_tokenizer)


def with_next_token_block(sample: Skeleton) -> Skeleton:
    """The sample with one more layer, which is like its last and predicts the next token."""
    model, spec = sample.model(), copy.deepcopy(sample.spec)
    block, width = model.layer_count, model.number("embedding_length")
    spec["metadata"][f"{model.architecture}.block_count"] = ["u32", block + 1]
    spec["metadata"][f"{model.architecture}.nextn_predict_layers"] = ["u32", 1]
    for tensor in model.layers[-1]:
        spec["tensors"].append(
            [f"blk.{{i}}.{tensor.stem}", str(block), tensor.shape, tensor.type.name]
        )
    spec["tensors"].append(_row("blk.{i}.nextn.eh_proj", [2 * width, width], str(block)))
    for norm in ("enorm", "hnorm", "shared_head_norm"):
        spec["tensors"].append(_row(f"blk.{{i}}.nextn.{norm}", [width], str(block)))
    return Skeleton(f"{sample.name}-mtp", spec)
