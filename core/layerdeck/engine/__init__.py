"""Everything that drives llama.cpp. Only the `native` subpackage loads it."""

PINNED_VERSION = "0.3.38"
