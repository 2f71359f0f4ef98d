"""Reads and quotes the text of shells. Nothing is ever run."""

from layerdeck.formats.shells.posix import split_posix

__all__ = ["split_posix"]
