"""Reads a whole log of llama-server: its starts, what each tells, and how each ended."""
