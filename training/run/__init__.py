"""One run of `train`: its plan, its state, its stages and their order."""
