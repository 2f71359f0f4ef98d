"""Writes short, anchored patterns that match a set of tensors and no other."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from os.path import commonprefix

from layerdeck.base.units import runs
from layerdeck.model.model import Model, Tensor

_WORD_END = re.compile(r"[._]|$")


def escape(text: str) -> str:
    """Spell text so that it survives the regex parser and -ot's cutting at commas and equals."""
    spelled = text.replace("\\", r"\x5c").replace(".", r"\.")
    return re.sub(r"[^\w.\\\x80-\U0010ffff]", lambda m: rf"\x{ord(m[0]):02x}", spelled)


def _either(options: Collection[str]) -> str:
    return next(iter(options)) if len(options) == 1 else f"({'|'.join(options)})"


def _digits(digits: Collection[int]) -> str:
    body = "".join(
        f"{a}-{b}" if b - a > 1 else "".join(map(str, range(a, b + 1))) for a, b in runs(digits)
    )
    return body if len(body) == 1 else f"[{body}]"


def numbers_pattern(numbers: Iterable[int]) -> str:
    """0 to 77 becomes ([0-9]|[1-6][0-9]|7[0-7])."""
    units_by_head: dict[int, list[int]] = defaultdict(list)
    for number in sorted(numbers):
        units_by_head[number // 10].append(number % 10)
    options = [_digits(units_by_head.pop(0))] if 0 in units_by_head else []
    heads_by_units: dict[str, list[int]] = defaultdict(list)
    for head, units in units_by_head.items():
        heads_by_units[_digits(units)].append(head)
    options += [numbers_pattern(heads) + units for units, heads in heads_by_units.items()]
    return _either(options)


def _shortest_start(stem: str, others: Collection[str]) -> str:
    for end in _WORD_END.finditer(stem, 1):
        for start in (stem[: end.start()], stem[: end.end()]):
            if not any(other.startswith(start) for other in others):
                return escape(start)
    return escape(stem) + "$"


def _factor(options: list[str]) -> str:
    """ffn_up_exps and ffn_down_exps become ffn_(down|up)_exps."""
    if len(options) == 1:
        return options[0]
    shared = commonprefix(options)
    head = shared[: shared.rfind("_") + 1]
    shared = commonprefix([option[len(head) :][::-1] for option in options])[::-1]
    tail = shared[shared.find("_") :] if "_" in shared else ""
    middles = [option[len(head) : len(option) - len(tail)] for option in options]
    return head + _either(middles) + tail


@lru_cache(512)
def _stems_pattern(stems: frozenset[str], present: frozenset[str]) -> str:
    others = present - stems
    if not others:
        return ""
    candidates = [_factor(sorted({_shortest_start(stem, others) for stem in stems}))]
    for idiom in (".*_exps", ".*_shexp"):
        if {stem for stem in present if re.match(idiom, stem)} == stems:
            candidates.append(idiom)
    return min(candidates, key=len)


def _any_number_will_do(model: Model, layers: Collection[int]) -> bool:
    """Whether [0-9]+ matches just these layers. Up to ten, one set of digits is as short."""
    if len(layers) != model.layer_count or len(layers) <= 10:
        return False
    return not any(t.layer is None and t.name.startswith("blk.") for t in model.tensors)


@lru_cache(512)  # An edit leaves most of a plan's patterns as they were.
def _block_pattern(model: Model, layers: frozenset[int], stems: frozenset[str]) -> str:
    present = frozenset([tensor.stem for layer in layers for tensor in model.layers[layer]])
    numbers = "[0-9]+" if _any_number_will_do(model, layers) else numbers_pattern(layers)
    return rf"{numbers}\.{_stems_pattern(stems, present)}"


def _block_patterns(model: Model, tensors: Collection[Tensor]) -> list[str]:
    """Group stems that share their layers, or layers that share their stems: the shorter wins."""
    layers_by_stem: dict[str, set[int]] = defaultdict(set)
    stems_by_layer: dict[int, set[str]] = defaultdict(set)
    for tensor in tensors:
        assert tensor.layer is not None
        layers_by_stem[tensor.stem].add(tensor.layer)
        stems_by_layer[tensor.layer].add(tensor.stem)
    rows: dict[frozenset[int], list[str]] = defaultdict(list)
    for stem, layers in layers_by_stem.items():
        rows[frozenset(layers)].append(stem)
    columns: dict[frozenset[str], list[int]] = defaultdict(list)
    for layer, stems in sorted(stems_by_layer.items()):
        whole = len(stems) == len(model.layers[layer])
        columns[frozenset(() if whole else stems)].append(layer)
    by_row = [_block_pattern(model, layers, frozenset(stems)) for layers, stems in rows.items()]
    by_column = [
        _block_pattern(model, frozenset(layers), stems)
        if stems
        else rf"{numbers_pattern(layers)}\."
        for stems, layers in columns.items()
    ]
    return min(by_row, by_column, key=lambda patterns: len("|".join(patterns)))


def tensors_pattern(model: Model, tensors: Collection[Tensor]) -> str:
    """One pattern that matches exactly these tensors of the model."""
    blocks = [t for t in tensors if t.layer is not None and t.name.startswith("blk.")]
    in_blocks = {tensor.index for tensor in blocks}
    options = [escape(tensor.name) + "$" for tensor in tensors if tensor.index not in in_blocks]
    if blocks:
        options.insert(0, r"blk\." + _either(_block_patterns(model, blocks)))
    return "^" + _either(options)
