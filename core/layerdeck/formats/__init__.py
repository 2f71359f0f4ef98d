"""Other runners' commands and configs, written and read."""
