"""Plays a built-in player in this process, where held-out tasks need no answer key."""

from sparring.server.environment import record_episode
from sparring.server.games.session import Session


def play_episode(game, player, options):
    session = Session(game, options)
    return record_episode(game.name, session, lambda: session.reply_of(player))
