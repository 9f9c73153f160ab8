"""Tasks made of a repository's own commits."""
