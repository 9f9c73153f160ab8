"""Runs a transformers model: its chat format, its sampling, and the fast path for a CPU."""
