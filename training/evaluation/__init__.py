"""Scores played episodes, and compares two evaluations."""
