"""The side panel that lists the models on this computer."""
