"""What is loaded beside the model: drafts, a projector and adapters."""
