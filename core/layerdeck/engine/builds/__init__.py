"""Finds the llama.cpp builds on this computer."""
