"""Repair: one role plants a bug in a real repository, and the other fixes it."""
