"""Sleuth: probe a black box, then write a function that behaves as it does."""
