"""Debug: one role plants a bug in a function, and the other fixes it."""
