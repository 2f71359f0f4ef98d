"""llama.cpp's own flags, variables, dialects and logs."""
