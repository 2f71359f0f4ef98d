"""Reads the options of programs that embed llama.cpp and spell its settings their own way."""
