"""Benchmarks of a plan or a sweep, and their comparison."""
