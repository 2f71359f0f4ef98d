"""The speed estimate."""
