"""What every panel uses: the theme, small widgets and background work."""
