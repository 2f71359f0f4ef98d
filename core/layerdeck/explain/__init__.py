"""Explains a log of llama-server: what ran out, and the nearest plan that fits."""
