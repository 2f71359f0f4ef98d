"""Data only: icons, themes, the GPU catalogue and sample headers."""
