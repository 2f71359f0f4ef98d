"""A sparse file that the engine sizes exactly like the model, without tokenizer or weights."""

from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.model.model import Model
from layerdeck.model.writer import encode_value, write_sparse

_MAX_INT32 = 2**31 - 1
_MOST_LISTED_TOKENS = 1 << 21


def _vocabulary(model: Model) -> dict[str, bytes]:
    """The engine counts tokens by `vocab_size`, unless the model needs that key for its padding."""
    size = model.vocabulary_size
    if model.number("vocab_size_unpadded") and size <= _MOST_LISTED_TOKENS:
        return {
            "tokenizer.ggml.model": encode_value("str", "test"),
            "tokenizer.ggml.tokens": encode_value("str", [f"{n:x}" for n in range(size)]),
        }
    return {
        "tokenizer.ggml.model": encode_value("str", "none"),
        f"{model.architecture}.vocab_size": encode_value("u32", size),
    }


def write_standin(model: Model, path: Path) -> None:
    """Loading the tokenizer is most of a dry run, and only its size matters to memory."""
    encoded = {
        key: value
        for key, value in model.encoded.items()
        if not key.startswith("split.") and key != "general.alignment"
    }
    if model.vocabulary_size > _MAX_INT32:
        raise InputError(f"{model.name} is damaged: it claims {model.vocabulary_size:,} tokens.")
    encoded |= _vocabulary(model)
    token_types = model.metadata.get("tokenizer.ggml.token_type_count")
    if isinstance(token_types, int) and 0 <= token_types <= _MAX_INT32:
        encoded["tokenizer.ggml.token_type_count"] = encode_value("u32", token_types)
    write_sparse(path, encoded, [tensor.info for tensor in model.tensors])
