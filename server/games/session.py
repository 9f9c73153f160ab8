"""Plays one episode of any game: it resolves the options and fills the seats that are not taken."""

import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

from pydantic import ValidationError

from sparring.errors import UsageError, describe_invalid
from sparring.server.games.base import Game, Match, Options, Payments, Seat, TaskMismatch, Unscored
from sparring.server.games.catalog import Task
from sparring.server.games.players import TEACHER, players_for
from sparring.server.sandbox import SandboxFault
from sparring.text import MAX_REPLY_CHARS as MAX_REPLY_CHARS
from sparring.text import encodable

UNSCORED = "unscored"

_TASK_DRAWS = 200
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """The role that moved, and what it and the server's own seats were then paid."""

    role: str
    payments: Payments


def _validate(game: Game[Any], given: Mapping[str, Any]) -> Options:
    values = {name: value for name, value in given.items() if value is not None}
    if type(values.get("task_id")) is int:
        values["task_id"] = str(values["task_id"])
    if "task_id" not in values and "index" not in values:
        values.setdefault("seed", secrets.randbelow(2**31))
    values.setdefault("role", game.default_role)
    try:
        options: Options = game.options_type.model_validate(values)
    except ValidationError as error:
        known = ", ".join(game.options_type.model_fields)
        unknown = values.keys() - game.options_type.model_fields.keys()
        hint = f" (the options are {known})" if unknown else ""
        raise UsageError(describe_invalid(error, "option") + hint) from None
    if options.role not in (*game.roles, "all"):
        raise UsageError(
            f"bad option 'role' ({options.role!r:.60}): use {', '.join(game.roles)} or all"
        )
    return options


def _candidates(game: Game[Any], options: Options) -> list[Task]:
    """The task that the options name, or else a seeded draw of tasks to try in turn."""
    if options.task_id is not None:
        if options.index is not None:
            raise UsageError("give the option 'task_id' or 'index', not both")
        task = game.catalog[options.task_id]
        for name in ("split", "difficulty"):
            if getattr(options, name) not in (None, getattr(task, name)):
                raise UsageError(
                    f"bad option {name!r}: the {name} of {task.task_id!r} is {getattr(task, name)}"
                )
        return [task]
    split = options.split or "train"
    tasks = game.catalog.select(split, options.difficulty)
    kind = " ".join(filter(None, [options.difficulty, "tasks"]))
    if not tasks:
        raise UsageError(
            f"the {split} split has no {kind}; the splits hold {game.catalog.counts()}"
        )
    if options.index is None:
        return Random(f"task {options.seed}").sample(tasks, min(len(tasks), _TASK_DRAWS))
    if options.index >= len(tasks):
        raise UsageError(
            f"bad option 'index' ({options.index}): the {split} split has {len(tasks)} {kind}"
        )
    return [tasks[options.index]]


class Session:
    """Raises UsageError for a bad option or move, and is then as it was before."""

    def __init__(self, game: Game[Any], options: Mapping[str, Any]) -> None:
        self.game = game
        chosen = _validate(game, options)
        self.task, self.match, task_hash = self._start(chosen)
        self.max_turns = chosen.max_turns
        self.seats = game.roles if chosen.role == "all" else [str(chosen.role)]
        self.options = chosen.model_dump(
            exclude={"split", "index", "difficulty"}, exclude_none=True
        )
        self.options |= {"task_id": self.task.task_id, "task_hash": task_hash}
        self._play_other_seats({})
        self._last_seat = self.match.role or self.seats[0]

    def _start(self, options: Options) -> tuple[Task, Match, str]:
        for task in _candidates(self.game, options):
            task_hash = self.game.task_hash(task)
            # What follows a `+` covers fields of a task that older links knew nothing of.
            if options.task_hash not in (None, task_hash, task_hash.partition("+")[0]):
                raise UsageError(f"task {task.task_id!r} has changed: its task_hash is {task_hash}")
            try:
                return task, self.game.start(task, options), task_hash
            except TaskMismatch as error:
                mismatch = error
        raise mismatch

    @property
    def seat(self) -> str:
        """Whose side the client sees: the role that acts next, or the one that last did."""
        return self.match.role or self._last_seat

    @property
    def tags(self) -> dict[str, str]:
        task = self.task
        listed = {"source": task.source, "split": task.split, "difficulty": task.difficulty}
        return {**listed, **task.tags, **self.match.tags}

    def _acting_role(self) -> str:
        if self.match.role is None:
            raise UsageError("the episode is over: reset to play another")
        return self.match.role

    def reply_of(self, player: str) -> str:
        """What a built-in player would reply in the acting seat."""
        role = self._acting_role()
        turn = self.match.moves_made(role)
        rng = Random(f"{self.options['task_hash']} {self.options['seed']} {role} {turn}")
        if player == TEACHER:
            return self.match.teach(rng)
        players = players_for(self.game, role)
        if player not in players:
            names = ", ".join([TEACHER, *players])
            raise UsageError(f"unknown player {player!r:.60} for the {role}: use one of {names}")
        seat = Seat(list(self.match.transcripts[role]), self.match.view(role), turn, rng)
        return players[player].reply(seat)

    def _play_other_seats(self, payments: Payments) -> None:
        while self.match.role is not None and self.match.role not in self.seats:
            for role, parts in self.match.play(self.reply_of("scripted")).items():
                total = payments.setdefault(role, {})
                total.update({name: total.get(name, 0) + part for name, part in parts.items()})

    def step(self, reply: str) -> Step:
        role = self._last_seat = self._acting_role()
        if len(reply) > MAX_REPLY_CHARS:
            raise UsageError(f"the reply is over the limit of {MAX_REPLY_CHARS:,} characters")
        try:
            payments = self.match.play(encodable(reply))
            self._play_other_seats(payments)
        except Exception as fault:  # Whatever went wrong, the player is not to blame.
            is_bug = not isinstance(fault, Unscored | SandboxFault)
            _log.warning(
                "An episode on %s is unscored: %s", self.task.task_id, fault, exc_info=is_bug
            )
            self.match.success.clear()
            self.match.finish(UNSCORED)
            payments = {}
        return Step(role, payments)


def has_teacher(game: Game[Any]) -> bool:
    """Whether its matches define `teach`. One is started to find out, if there is a task."""
    for task in game.catalog.select()[:1]:
        with suppress(Exception):  # A game that cannot start fails where it is played.
            match = Session(game, {"task_id": task.task_id}).match
            return type(match).teach is not Match.teach
    return True
