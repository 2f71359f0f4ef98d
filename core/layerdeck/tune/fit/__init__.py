"""Fit: the search for the fastest placement that fits."""
