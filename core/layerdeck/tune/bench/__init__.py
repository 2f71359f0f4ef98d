"""Benchmarks, and the results that they keep."""
