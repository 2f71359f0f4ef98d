"""Everything that drives llama.cpp. Only the `native` subpackage loads it."""
