"""Figures for each buffer, and the notes that follow from them."""
