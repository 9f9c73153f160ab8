"""Talks to any Sparring URL, and knows no game's rules."""
