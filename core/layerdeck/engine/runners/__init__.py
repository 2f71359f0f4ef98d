"""Loads a plan and talks to it, on the built-in engine or on a llama-server."""
