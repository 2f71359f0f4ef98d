"""Reads and quotes the text of shells. Nothing is ever run."""
