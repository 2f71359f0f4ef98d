"""The released Python names whose arguments need more than one folder to serve."""
