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
    is_unified: bool = False  # It is the one `llama` program, whose first word names the tool.
    is_ik: bool = False  # It is ik_llama.cpp's server.
    npu_folder: str = ""  # On Linux, a Hexagon NPU has to be told where its own libraries are.

    def command(self, name: str = "llama-server") -> tuple[str, ...]:
        """The words that start this build's program of that name, or else the bare name."""
        if self.is_unified:
            return self.path, "serve" if name == "llama-server" else name.removeprefix("llama-")
        if self.path and name == "llama-server":
            variables = ("env", f"ADSP_LIBRARY_PATH={self.npu_folder}") if self.npu_folder else ()
            return (*variables, self.path)
        sibling = Path(self.path).with_name(name + Path(self.path).suffix) if self.path else None
        return (str(sibling) if sibling and sibling.exists() else name,)

    def has(self, flag: str) -> bool:
        if self.flags is None:
            return not self.is_ik or flag == "--host"
        return flag in self.flags


CURRENT = Dialect()


def dialect_from_help(text: str, path: str = "") -> Dialect:
    """Read a program's --help."""
    heads = re.findall(r"(?m)^ {0,8}((?:--?[\w-]+,? *)+)(\S*)", text)
    flags = frozenset(flag for head, _ in heads for flag in re.findall(r"--?[\w-]+", head))
    is_ik = "--run-time-repack" in flags
    if "--n-gpu-layers" not in flags and not is_ik:
        raise InputError("its --help is not that of a llama.cpp program")
    argument = next((after for head, after in heads if "--flash-attn" in head), "")
    takes_value = argument.startswith(("[", "<", "("))
    if is_ik:
        # Its --fit is another one than llama.cpp's, and takes no value.
        return Dialect(takes_value, False, flags - {"--fit"}, path, is_ik=True)
    # The output became the first layer to be offloaded in the week that --fit arrived.
    return Dialect(takes_value, "--fit-target" in flags, flags, path)
