"""Other tools' formats for repository tasks."""
