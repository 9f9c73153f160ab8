"""Draws the inputs on which a function is graded."""
