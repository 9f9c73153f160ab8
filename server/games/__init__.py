"""The games, and the interface that each implements."""
