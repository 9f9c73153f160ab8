"""Turns a checkout into a pack: its files, its reliable tests, and bugs that they catch."""
