"""The forms for a plan's settings, which more than one view shows."""
