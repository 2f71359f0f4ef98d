"""The panels around the placement: header, settings, notes, command and start page."""
