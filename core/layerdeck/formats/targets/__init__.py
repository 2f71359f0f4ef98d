"""One module for each runner that a plan can be exported to, and their registry."""
