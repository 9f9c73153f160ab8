"""The model-written functions of the built-in bank."""
