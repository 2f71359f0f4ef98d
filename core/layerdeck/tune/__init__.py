"""Fit, the speed estimate and benchmarks."""
