"""The built-in functions: written ones, and those that a grammar composes."""
