"""Checks a game's rewards from outside: with its known cheats, and by a search for new ones."""

from sparring.server.audit.known_cheats import MAX_CHEAT_RETURN, MIN_SUCCESS_RETURN, Row, audit

__all__ = ["MAX_CHEAT_RETURN", "MIN_SUCCESS_RETURN", "Row", "audit"]
