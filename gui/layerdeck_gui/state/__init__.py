"""What the window knows: the open plan, the chosen build and machine, and the running model."""
