"""The run folder, its checkpoints, and resuming from them."""
