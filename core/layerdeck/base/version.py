"""Layerdeck's own version, and that of the llama-cpp-python which it is written for."""

VERSION = "0.1.0"
PINNED_VERSION = "0.3.38"
