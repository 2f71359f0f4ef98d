"""The generations of llama.cpp's flags."""

import re
from dataclasses import dataclass
from pathlib import Path

from layerdeck.base.errors import InputError


@dataclass(frozen=True)
class Dialect:
    """How one build spells things. The default is the pinned engine."""

    flash_attention_takes_value: bool = True
    layers_count_output: bool = True  # older builds offload the output only after every block
    flags: frozenset[str] | None = None  # all that it accepts; None for all that we write
    path: str = ""  # of the program that it was read from

    def program(self, name: str) -> str:
        """That build's own program of this name, or else the bare name."""
        sibling = Path(self.path).with_name(name + Path(self.path).suffix) if self.path else None
        if sibling and sibling.exists():
            return str(sibling)
        return self.path if self.path and name == "llama-server" else name

    def has(self, flag: str) -> bool:
        return self.flags is None or flag in self.flags


CURRENT = Dialect()


def dialect_from_help(text: str, path: str = "") -> Dialect:
    """Read a program's --help."""
    heads = re.findall(r"(?m)^ {0,8}((?:--?[\w-]+,? *)+)(\S*)", text)
    flags = frozenset(flag for head, _ in heads for flag in re.findall(r"--?[\w-]+", head))
    if "--n-gpu-layers" not in flags:
        raise InputError("its --help is not that of a llama.cpp program")
    argument = next((after for head, after in heads if "--flash-attn" in head), "")
    # The output became the first layer to be offloaded in the week that --fit arrived.
    return Dialect(argument.startswith(("[", "<", "(")), "--fit-target" in flags, flags, path)
