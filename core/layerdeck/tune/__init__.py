"""The tuner, which measures what `fit` proposes, and benchmarks."""
