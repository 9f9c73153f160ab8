"""What every game must keep to, ours and a plug-in's alike. Each check names what it finds."""

import json
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from random import Random
from typing import Any

from sparring.server.games.core.base import Game, Payments
from sparring.server.games.core.catalog import Task
from sparring.server.games.core.cheats import TEACHER, players_for
from sparring.server.games.session import UNSCORED, Session, has_teacher
from sparring.server.splits import SPLITS

_MAX_MOVES = 200
_HASHED_TASKS = 150

# After each move: everything that a client could see, and the payments.
_Trace = list[tuple[dict[str, Any], Payments]]


def _seen(session: Session) -> dict[str, Any]:
    match = session.match
    facts = [
        match.view(session.shown_role),
        match.role,
        match.outcome,
        match.success,
        match.metrics,
    ]
    return {"prompts": deepcopy(match.transcripts), "facts": json.dumps([*facts, session.tags])}


def _play(session: Session, player: str) -> tuple[list[str], _Trace]:
    replies: list[str] = []
    trace: _Trace = [(_seen(session), {})]
    while session.match.role and len(replies) < _MAX_MOVES:
        replies.append(session.reply_of(player))
        payments = session.step(replies[-1]).payments
        trace.append((_seen(session), payments))
    return replies, trace


def _episode_problems(game: Game[Any], options: dict[str, Any], player: str) -> Iterator[str]:
    session, role = Session(game, options), options["role"]
    replies, trace = _play(session, player)
    if session.match.role or session.match.outcome == UNSCORED:
        yield "the episode raised an error" if session.match.outcome else "the episode does not end"
        return
    if _play(Session(game, options), player) != (replies, trace):
        yield "it is not deterministic"
        return
    # With no player asked, so that a player's side effects would show.
    again = Session(game, json.loads(json.dumps(session.options)))
    for reply, (seen, payments) in zip(replies, trace[1:], strict=True):
        if not again.match.role or (again.step(reply).payments, _seen(again)) != (payments, seen):
            yield "it does not replay from its options and its replies"
            break
    for (before, _), (after, _) in pairwise(trace):
        if any(
            after["prompts"].get(r, [])[: len(old)] != old for r, old in before["prompts"].items()
        ):
            yield "a prompt was rewritten, where it may only grow"
    if role in game.unpaid_roles:
        return
    total = sum(sum(payments.get(role, {}).values()) for _, payments in trace)
    if not -1 <= total <= 1:
        yield f"its return, {total}, is outside -1 to 1"
    if role not in session.match.success:
        yield "the match does not set its success"
    elif player == TEACHER and not session.match.success[role]:
        yield "the teacher fails"


def _sample(tasks: list[Task], count: int) -> list[Task]:
    return Random(0).sample(tasks, min(count, len(tasks)))


def _split_problems(game: Game[Any], hashed: int) -> Iterator[str]:
    if unknown := {task.split for task in game.catalog.select()} - set(SPLITS):
        yield f"a task is in the split {min(unknown)!r}, which is none of {', '.join(SPLITS)}"
    splits: dict[str, dict[str, str]] = defaultdict(dict)
    teaches = has_teacher(game)
    for split in SPLITS:
        if not game.catalog.select(split):
            yield f"the {split} split is empty"
        for task in _sample(game.catalog.select(split), hashed):
            splits[game.task_hash(task)][split] = task.task_id
            # A prompt alone may hide the task. With the teacher's answers, it does not.
            if teaches:
                session = Session(game, {"task_id": task.task_id})
                _play(session, TEACHER)
                splits[json.dumps(session.match.transcripts)][split] = task.task_id
    for twins in splits.values():
        if len(twins) > 1:
            yield f"the splits are not disjoint: these are the same task: {twins}"


def problems(game: Game[Any], episodes: int = 3, hashed: int = _HASHED_TASKS) -> list[str]:
    """Every player takes every seat on `episodes` tasks. Each split gives up to `hashed` tasks."""
    found = list(_split_problems(game, hashed))
    teacher = [TEACHER] if has_teacher(game) else []
    for seed, task in enumerate(_sample(game.catalog.select(), episodes)):
        for role in task.roles or game.roles:
            options = {"task_id": task.task_id, "seed": seed, "role": role}
            for player in (*teacher, *players_for(game, role)):
                where = f"{player} as the {role}, on {task.task_id} with seed {seed}"
                found += [f"{where}: {text}" for text in _episode_problems(game, options, player)]
    return found
