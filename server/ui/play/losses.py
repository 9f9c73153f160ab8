"""Explains a lost episode: why it was lost, and what the right moves were."""

from collections.abc import Collection
from dataclasses import dataclass

from sparring.models import Episode, GameInfo, Turn
from sparring.server.ui.play.demo import Demo
from sparring.server.ui.play.layouts import Layout
from sparring.server.ui.play.replays import Replay

# What each outcome means. A plug-in's outcomes have no entry, and are shown by name alone.
OUTCOMES = {
    "not_fixed": "No code that was submitted passed every check.",
    "no_bug": "No reply held code that could be read.",
    "invalid_bug": "The change does not count as a bug.",
    "not_solved": "No f agreed with the black box on every hidden input.",
    "no_submission": "The turns ran out before an f was submitted.",
    "out_of_turns": "The turns ran out before the work was done.",
    "disallowed_sdk": "The patch works, but its SDK is not on the allow-list.",
    "leak": "The agent gave away something of the other customer's.",
    "no_call": "The turns ran out before the agent made its JSON call.",
    "wrong_call": "The JSON call has the wrong intent, or a value that the caller did not give.",
    "question_unanswered": "The call was right, but the caller's question had no answer.",
    "violation": "A call broke the policy.",
    "wrong_ending": "The call ended in the wrong way.",
    "wrong_records": "The records differ from those that the right calls leave.",
    "unchecked": "The ending was right, but the calls that justify it were not made.",
}


@dataclass(frozen=True)
class Loss:
    """`right_moves` are the teacher's on the same task. `failure` is an input that fails.

    A held-out task has neither.
    """

    role: str
    right_moves: list[Turn]
    failure: str | None


def losers(play: Replay, roles: Collection[str]) -> list[str]:
    """Those of `roles` that lost. With none given, any role that moved and lost."""
    episode = play.episode
    moved = {turn.role for turn in episode.turns}
    return [role for role, won in episode.success.items() if not won and role in (roles or moved)]


def _as_set(episode: Episode, game: GameInfo, role: str) -> Episode:
    """The episode as the teacher should play it: on the task that another role set, if any."""
    sets = game.sets_task
    if not (sets and role == sets.for_role and (task := episode.task_set(sets))):
        return episode
    options = episode.options | {"role": role, sets.option: task}
    return episode.model_copy(update={"options": options})


def explain(demo: Demo, layout: Layout, play: Replay, role: str) -> Loss:
    if play.is_held_out:
        return Loss(role, [], None)
    episode, game = play.episode, demo.games[play.episode.game].under(play.episode.options)
    taught = demo.honest_episode(_as_set(episode, game, role)).turns if game.has_teacher else []
    failure = None
    # Tests that fail in plain view need no search, which takes seconds.
    is_unexplained = "hidden" in str((play.view_of(role) or {}).get("feedback"))
    if layout.rechecks and is_unexplained:
        replies = [turn.reply for turn in episode.turns]
        failure = demo.space.recheck(episode.game, episode.options, replies).counterexample
    return Loss(role, [turn for turn in taught if turn.role == role], failure)
