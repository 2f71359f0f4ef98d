"""The Tune view: the speed estimate and benchmarks."""
