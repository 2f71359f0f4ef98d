"""The Layerdeck window."""
