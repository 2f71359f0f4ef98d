"""Finds llama.cpp's commands in scripts, and behind wrappers such as sudo and docker."""
