"""Child processes: workers that run native code, and the guard of a user's program."""
