"""Whether llama-server would let one model draft for another.

Mirrors speculative.cpp: common_speculative_are_compatible
"""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import llama_cpp

from layerdeck.base.errors import RefusedError
from layerdeck.engine.native.loading import model_from_file
from layerdeck.engine.native.log import Log

_FIRST_COMPARED_TOKEN = 5  # Those before it are control tokens, which may be spelt differently.


class _Vocabulary(NamedTuple):
    kind: int
    opening: int | None  # the token that is put before every text, if any
    closing: int | None
    tokens: list[bytes]


def _read(path: str) -> _Vocabulary:
    with model_from_file(path, {"vocab_only": True}, Log(), subject=path) as model:
        vocab = llama_cpp.llama_model_get_vocab(model)
        assert vocab
        kind = llama_cpp.llama_vocab_type(vocab)
        has_texts = kind != llama_cpp.LLAMA_VOCAB_TYPE_NONE
        count = llama_cpp.llama_vocab_n_tokens(vocab) if has_texts else 0
        return _Vocabulary(
            kind,
            llama_cpp.llama_vocab_bos(vocab) if llama_cpp.llama_vocab_get_add_bos(vocab) else None,
            llama_cpp.llama_vocab_eos(vocab) if llama_cpp.llama_vocab_get_add_eos(vocab) else None,
            [llama_cpp.llama_vocab_get_text(vocab, token) for token in range(count)],
        )


@lru_cache(16)
def _difference(path: str, draft_path: str, _versions: tuple[int, ...]) -> str:
    own, draft = _read(path), _read(draft_path)
    if own.kind != draft.kind:
        return "its tokenizer is of another kind"
    if (own.opening, own.closing) != (draft.opening, draft.closing):
        return "it opens or closes a text with another token"
    for token in range(_FIRST_COMPARED_TOKEN, min(len(own.tokens), len(draft.tokens))):
        if own.tokens[token] != draft.tokens[token]:
            return f"token {token:,} is another text"
    return ""


def vocabulary_difference(path: str, draft_path: str) -> str:
    """How the draft's tokens differ from the model's, their number aside. Empty if they don't."""
    try:
        versions = tuple(Path(name).stat().st_mtime_ns for name in (path, draft_path))
    except OSError as error:
        raise RefusedError(f"{error.filename} is gone.") from None
    return _difference(path, draft_path, versions)
