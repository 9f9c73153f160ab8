"""Reads and changes Python source. Functions, repositories and games all use it."""
