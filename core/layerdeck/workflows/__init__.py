"""What both front ends do: open, import, export, run, benchmark and autosave."""
