"""The Run view: chat, live charts and the log."""
