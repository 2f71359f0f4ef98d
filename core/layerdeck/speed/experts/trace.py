"""The experts that each generated token chose, kept for each model. It is slow to import."""

import io
import zipfile
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerdeck.base.errors import InputError
from layerdeck.base.files import data_dir, make_folder, write_atomically
from layerdeck.model.model import Model

VERSION = 1
MOST_TOKENS = 2048  # More add little to a hit rate, and make each replay slower.
_PHRASE, _WINDOW, _MOST_REPEATED = 6, 32, 0.9


@dataclass(frozen=True, eq=False)
class Trace:
    """It holds no text and no tokens."""

    layers: tuple[int, ...]
    experts: int  # in each layer
    routes: NDArray[np.uint16]  # by token, by position in `layers`, and by rank
    left_out: int = 0  # tokens of output that only repeated itself

    @property
    def tokens(self) -> int:
        return len(self.routes)

    @property
    def used(self) -> int:
        return int(self.routes.shape[2])

    def first(self, tokens: int) -> "Trace":
        return Trace(self.layers, self.experts, self.routes[:tokens])

    def routes_of(self, layers: Sequence[int]) -> NDArray[np.uint16]:
        return self.routes[:, [self.layers.index(layer) for layer in layers]]

    def counts(self) -> NDArray[np.int64]:
        """How often each expert was used, by position in `layers`."""
        by_layer = (self.routes[:, position].ravel() for position in range(len(self.layers)))
        return np.array([np.bincount(uses, minlength=self.experts) for uses in by_layer], np.int64)

    def busiest_share(self, part: float) -> float:
        """The share of all uses that goes to this part of each layer's experts."""
        counts = np.sort(self.counts())
        return float(counts[:, -max(round(self.experts * part), 1) :].sum() / counts.sum())


def length_before_loop(symbols: Sequence[Hashable]) -> int:
    """A model that repeats itself also repeats its experts, which would flatter any cache."""
    seen, is_repeat = set(), []
    for start in range(len(symbols) - _PHRASE + 1):
        phrase = tuple(symbols[start : start + _PHRASE])
        is_repeat.append(phrase in seen)
        seen.add(phrase)
        window = is_repeat[-_WINDOW:]
        if len(window) == _WINDOW and sum(window) >= _MOST_REPEATED * _WINDOW:
            return start + 1 - _WINDOW + window.index(True)
    return len(symbols)


def _path(model: Model) -> Path:
    return data_dir() / "traces" / f"{model.fingerprint}.npz"


def has_trace(model: Model) -> bool:
    return _path(model).exists()


def save_trace(model: Model, trace: Trace) -> None:
    data = io.BytesIO()
    facts = [VERSION, trace.experts, trace.left_out]
    np.savez_compressed(data, facts=facts, layers=trace.layers, routes=trace.routes)
    make_folder(_path(model).parent)
    write_atomically(_path(model), data.getvalue())


def load_trace(model: Model) -> Trace | None:
    """None if the model has none. Raises InputError if its file can't be used."""
    path = _path(model)
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            version, experts, left_out = stored["facts"].tolist()
            layers, routes = tuple(stored["layers"].tolist()), stored["routes"].astype(np.uint16)
        is_whole = routes.ndim == 3 and routes.shape[1] == len(layers) and routes.max() < experts
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        version, is_whole = VERSION, False
    if version != VERSION or not is_whole or experts != model.expert_count:
        raise InputError(f"{path} is damaged or from a newer Layerdeck; record the experts again.")
    return Trace(layers, experts, routes, left_out)
