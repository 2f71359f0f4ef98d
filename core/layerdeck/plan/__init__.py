"""The Plan value, its edits, and its translation to and from what llama.cpp takes."""
