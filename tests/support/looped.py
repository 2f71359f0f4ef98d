"""A sparse inkling2_loop model, with the tensors that the engine's loader asks for."""

from pathlib import Path

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.writer import encode_value, write_sparse

BLOCKS, LOOP, PASSES = 12, range(2, 6), 3
_WIDTH, _HEADS, _HEAD_WIDTH, _EXPERTS, _EXPERT_WIDTH = 1024, 8, 128, 64, 1024
_TOKENS, _PADDED_TOKENS, _RELATIVE, _EXTENT, _TAPS, _RANK = 1000, 1024, 16, 512, 4, 32


def _metadata() -> dict[str, bytes]:
    counts = {
        "block_count": BLOCKS,
        "context_length": 32768,
        "embedding_length": _WIDTH,
        "attention.head_count": _HEADS,
        "attention.head_count_kv": _HEADS,
        "attention.relative_length": _RELATIVE,
        "attention.relative_extent": _EXTENT,
        "attention.log_scale_floor": 128,
        "attention.sliding_window": _EXTENT,
        "attn_res.block_size": 2,
        "shortconv.l_cache": _TAPS,
        "vocab_size": _PADDED_TOKENS,
        "vocab_size_unpadded": _TOKENS,
        "expert_count": _EXPERTS,
        "expert_used_count": 4,
        "expert_feed_forward_length": _EXPERT_WIDTH,
        "loop.start": LOOP.start,
        "loop.end": LOOP.stop,
        "loop.count": PASSES,
        "loop.gate_rank": _RANK,
    }
    factors = (
        "attention.layer_norm_rms_epsilon attention.qk_clip attention.relative_clip "
        "attention.log_scale_alpha activation.situ_beta activation.situ_linear_beta"
    )
    own = {key: encode_value("u32", count) for key, count in counts.items()}
    own |= {key: encode_value("f32", 1.0) for key in factors.split()}
    own["attention.sliding_window_pattern"] = encode_value("u32", [1, 0] * (BLOCKS // 2))
    return {
        "general.architecture": encode_value("str", "inkling2_loop"),
        **{f"inkling2_loop.{key}": value for key, value in own.items()},
        "tokenizer.ggml.model": encode_value("str", "llama"),
        "tokenizer.ggml.tokens": encode_value(
            "str", [f"<0x{n:02X}>" if n < 256 else f"t{n}" for n in range(_TOKENS)]
        ),
    }


def _block(number: int) -> dict[str, tuple[int, ...]]:
    width, has_window = _WIDTH, number % 2 == 0
    shapes: dict[str, tuple[int, ...]] = {
        **{f"attn_{part}": (width, width) for part in ("q", "k", "v", "output", "gate")},
        **{
            f"{part}_conv": (_TAPS, width) for part in ("attn_k", "attn_v", "attn_post", "ffn_post")
        },
        "attn_q_clip": (_HEAD_WIDTH, _HEADS),
        "attn_sink_proj": (width, _HEADS),
        "attn_rel": (width, _RELATIVE * _HEADS),
        "attn_rel_bias": (_RELATIVE, _EXTENT),
        "attn_rel_clip": (_RELATIVE, _HEADS),
        "ffn_res_query": (width,),
        "ffn_norm": (width,),
        "ffn_gate_inp": (width, _EXPERTS),
        "ffn_gate_up_exps": (width, 2 * _EXPERT_WIDTH, _EXPERTS),
        "ffn_down_exps": (_EXPERT_WIDTH, width, _EXPERTS),
    }
    if has_window:
        shapes["attn_norm"] = (width,)
    else:
        shapes |= {f"attn_{part}_inp_norm": (width,) for part in "qkv"}
        shapes |= {f"attn_{part}_conv_proj": (width, _TAPS * _HEADS) for part in "kv"}
    if number:
        shapes["attn_res_query"] = (width, 1 if has_window else 3)
    if number in LOOP:
        shapes["loop_msg_query"] = (width, 4)
        for part in ("q", "k", "v", "ffn"):
            shapes[f"loop_{part}_ctrl_down"] = (2 * width, _RANK)
            shapes[f"loop_{part}_ctrl_gain"] = shapes[f"loop_{part}_ctrl_forget"] = (_RANK, width)
    return {f"blk.{number}.{name}": shape for name, shape in shapes.items()}


def write_looped(path: Path) -> Path:
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(
        ("token_embd_norm", "output_norm", "output_res_query"), (_WIDTH,)
    )
    shapes |= dict.fromkeys(("token_embd", "output"), (_WIDTH, _PADDED_TOKENS))
    for number in range(BLOCKS):
        shapes |= _block(number)
    tensors = []
    for name, shape in shapes.items():
        kind = BY_NAME["Q8_0" if len(shape) == 3 else "F32"]
        tensors.append(TensorInfo(f"{name}.weight", shape, kind, kind.size(shape)))
    write_sparse(path, _metadata(), tensors)
    return path
