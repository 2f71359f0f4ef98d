"""Devices, what each back end does to memory, and machine profiles."""
