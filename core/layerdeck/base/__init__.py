"""What every other package needs: errors, units, ggml's types, safe files."""
