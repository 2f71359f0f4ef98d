"""The only code that loads llama.cpp. The app runs it in worker processes alone."""
