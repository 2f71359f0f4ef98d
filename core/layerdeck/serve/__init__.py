"""A plan as a server for other programs."""
