"""Finds llama.cpp programs, and asks them what they are."""
