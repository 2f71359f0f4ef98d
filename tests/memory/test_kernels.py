"""Compute buffers follow what CUDA's and Metal's kernels fuse, refuse and need for scratch."""

import pytest

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import MIB
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.shards import open_file
from layerdeck.model.standin import write_standin
from layerdeck.model.writer import encode_value, write_sparse
from support.cardless import load
from support.planning import planned
from support.skeletons import write_skeleton


def compute_mib(sizer, plan):
    usage = sizer.dry_run(plan).usage
    return [usage[name].compute // MIB for name in plan.devices]


def write_one_layer(path, heads, cache_heads, head_size, extra=None):
    """A dense model whose attention has this shape."""
    width, tokens = 256, 64
    numbers = {
        "block_count": 1,
        "context_length": 4096,
        "embedding_length": width,
        "feed_forward_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": cache_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "vocab_size": tokens,
    }
    encoded = {f"llama.{key}": encode_value("u32", value) for key, value in numbers.items()}
    encoded["general.architecture"] = encode_value("str", "llama")
    encoded["llama.attention.layer_norm_rms_epsilon"] = encode_value("f32", 1e-5)
    shapes = {
        "token_embd": (width, tokens),
        "output_norm": (width,),
        "blk.0.attn_norm": (width,),
        "blk.0.attn_q": (width, heads * head_size),
        "blk.0.attn_k": (width, cache_heads * head_size),
        "blk.0.attn_v": (width, cache_heads * head_size),
        "blk.0.attn_output": (heads * head_size, width),
        "blk.0.ffn_norm": (width,),
        **{f"blk.0.ffn_{part}": (width, width) for part in ("gate", "up", "down")},
    }
    kind = BY_NAME["F32"]
    tensors = [
        TensorInfo(f"{name}.weight", shape, kind, kind.size(shape))
        for name, shape in shapes.items()
    ]
    write_sparse(path, encoded | (extra or {}), tensors)
    return open_file(path)


def test_cuda_totals_equal_a_real_servers(sizer, programs, cardless_cuda, tmp_path):
    model = open_file(write_skeleton("Qwen3-30B", tmp_path, experts=8))
    plan = planned(model, "CUDA0=24G CUDA1=12G", "-c 16384 -ub 4096 -b 4096 -ncmoe 10")
    real = load(plan, programs, cardless_cuda)
    assert real.loaded, real.log
    usage = sizer.dry_run(plan).usage
    assert {card: usage[card].used for card in real.held} == pytest.approx(real.held, abs=MIB)


@pytest.mark.parametrize(
    ("device", "heads", "cache_heads", "size", "runs"),
    [
        ("CUDA0", 2, 2, 256, True),
        ("CUDA0", 2, 2, 512, False),  # Heads this large must share their keys.
        ("CUDA0", 2, 1, 512, True),
        ("MTL0", 2, 2, 512, True),
        ("MTL0", 2, 2, 160, False),
    ],
)
def test_flash_attention_needs_a_kernel(sizer, tmp_path, device, heads, cache_heads, size, runs):
    model = write_one_layer(tmp_path / "model.gguf", heads, cache_heads, size)
    assert sizer.dry_run(planned(model, f"{device}=24G")).flash_attention is runs


@pytest.mark.parametrize(
    ("model", "expected"), [("GLM-4.5-Air", 2989), ("gemma-3", 5377), ("gpt-oss-120b", 1523)]
)
def test_metal_copies_the_cache_for_attention(sizer, model, expected):
    """These were worked out separately, from Metal's formulas for attention alone."""
    (ours,) = compute_mib(sizer, planned(model, "MTL0=200G", "-c 131072"))
    assert expected <= ours <= expected + 16


def test_metal_gathers_a_copy_for_each_unified_slot(sizer):
    two, four = (
        compute_mib(sizer, planned("GLM-4.5-Air", "MTL0=200G", f"-c 131072 -np {slots} -kvu"))[0]
        for slots in (2, 4)
    )
    one_layers_cache = 512
    assert four - two == pytest.approx(2 * one_layers_cache, rel=0.1)


def test_a_stand_in_keeps_both_sizes_of_a_padded_vocabulary(tmp_path):
    padded = {
        "llama.vocab_size_unpadded": encode_value("u32", 60),
        "tokenizer.ggml.tokens": encode_value("str", [f"t{n}" for n in range(60)]),
    }
    model = write_one_layer(tmp_path / "model.gguf", 2, 2, 128, padded)
    write_standin(model, tmp_path / "stand-in.gguf")
    standin = open_file(tmp_path / "stand-in.gguf")
    assert (standin.vocabulary_size, standin.number("vocab_size")) == (60, 64)
