"""Plays one episode of any game: it resolves the options and fills the roles that are not taken."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

from sparring.answer_key import revealing_use
from sparring.errors import NeedsAnswerKey, UsageError
from sparring.messages import MAX_REPLY_CHARS as MAX_REPLY_CHARS
from sparring.messages import Message, encodable, written
from sparring.server.games.core import resets
from sparring.server.games.core.base import (
    Game,
    Match,
    Options,
    Payments,
    Recheck,
    Seat,
    TaskMismatch,
    Unscored,
)
from sparring.server.games.core.catalog import Task, alias_of
from sparring.server.games.core.cheats import TEACHER, players_for
from sparring.server.games.core.tools import TOOL_RULES_REVISION, Tool, ToolChat, as_call
from sparring.server.sandbox import SandboxFault

UNSCORED = "unscored"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """The role that moved, and what it and the server's own roles then earned."""

    role: str
    payments: Payments


def _add(total: Payments, more: Payments) -> None:
    for role, parts in more.items():
        own = total.setdefault(role, {})
        own.update({name: own.get(name, 0) + part for name, part in parts.items()})


class Session:
    """Raises UsageError for a bad option or move, and is then as it was before.

    A client that lacks the answer key is refused whatever would show a held-out task's answer.
    """

    def __init__(
        self, game: Game[Any], options: Mapping[str, Any], has_answer_key: bool = True
    ) -> None:
        self._name_given = options.get("task_id")
        options = {**options, "task_id": resets.unaliased(game, self._name_given)}
        self._has_answer_key = has_answer_key
        self.game = resets.game_for(game, options)
        chosen = resets.checked_options(self.game, options)
        self.task, self.match, task_hash = self._start(chosen)
        self.max_turns = chosen.max_turns
        self.client_roles = game.roles if chosen.role == "all" else [str(chosen.role)]
        self.options = resets.resolved(chosen, self.task, task_hash)
        self.chosen = chosen
        self.chats = {r: ToolChat(self._tools_of(r)) for r in self.client_roles if chosen.tools}
        self._play_other_roles({})
        self._last_role = self.match.role or self.client_roles[0]

    def _revealing_use(self, options: Options, *players: str) -> str | None:
        link = self.game.sets_task
        task_option = link.option if link else None
        return revealing_use(dict(options), self.game.default_role, task_option, players)

    def _check_answer_key(self, task: Task, use: str | None) -> None:
        if use and task.split != "train" and not self._has_answer_key:
            raise NeedsAnswerKey.to(use)

    def _start(self, options: Options) -> tuple[Task, Match, str]:
        for task in resets.candidates(self.game, options):
            self._check_answer_key(task, self._revealing_use(options))
            task_hash = self.game.task_hash(task)
            # What follows a `+` covers fields of a task that older links knew nothing of.
            if options.task_hash not in (None, task_hash, task_hash.partition("+")[0]):
                name = self._name_given or alias_of(task.task_id)
                raise UsageError(f"task {name!r} has changed: its task_hash is {task_hash}")
            try:
                return task, self.game.start(task, options), task_hash
            except TaskMismatch as error:
                mismatch = error
        raise mismatch

    def _tools_of(self, role: str) -> list[Tool]:
        return [tool for tool in self.game.tools_for(role) if self.match.offers(role, tool.name)]

    @property
    def shown_role(self) -> str:
        """Whose side the client sees: the role that acts next, or the one that last did."""
        return self.match.role or self._last_role

    @property
    def rules_version(self) -> int:
        return self.game.rules_version + (TOOL_RULES_REVISION if self.chats else 0)

    @property
    def tags(self) -> dict[str, str]:
        return self.task.all_tags | self.match.tags

    @property
    def messages(self) -> list[Message]:
        """The role's whole prompt."""
        transcript = self.match.transcripts.get(self.shown_role, [])
        if not self.chats:
            return transcript
        feedback = self.match.view(self.shown_role).get("feedback") if self.match.outcome else None
        ending = f"{feedback or ''}\nThe episode has ended: {self.match.outcome}.".strip()
        return self.chats[self.shown_role].messages(transcript, ending)

    def _acting_role(self) -> str:
        if self.match.role is None:
            raise UsageError("the episode is over: reset to play another")
        return self.match.role

    def reply_of(self, player: str) -> str:
        """What a built-in player would reply in the acting role. With tools, it makes a call."""
        self._check_answer_key(self.task, self._revealing_use(self.chosen, player))
        return self._reply_of(player)

    def recheck(self) -> Recheck | None:
        """The game's harder test of the last answer. A counterexample shows a right result."""
        self._check_answer_key(self.task, "recheck an answer")
        return self.match.recheck()

    def _reply_of(self, player: str) -> str:
        role = self._acting_role()
        text = self._text_of(player, role)
        call = as_call(self.chats[role].tools, text) if role in self.chats else None
        return written("", [call]) if call else text

    def _text_of(self, player: str, role: str) -> str:
        turn = self.match.moves_made(role)
        rng = Random(f"{self.options['task_hash']} {self.options['seed']} {role} {turn}")
        if player == TEACHER:
            return self.match.teach(rng)
        players = players_for(self.game, role)
        if player not in players:
            names = ", ".join([TEACHER, *players])
            raise UsageError(f"unknown player {player!r:.60} for the {role}: use one of {names}")
        match = self.match if players[player].informed else None
        seat = Seat(list(self.match.transcripts[role]), self.match.view(role), turn, rng, match)
        return players[player].reply(seat)

    def _play_other_roles(self, payments: Payments) -> None:
        while self.match.role is not None and self.match.role not in self.client_roles:
            _add(payments, self.match.play(self._reply_of("scripted")))

    def step(self, reply: str) -> Step:
        """Each call in the reply is a move of its own, for as long as the role has the turn."""
        role = self._last_role = self._acting_role()
        if len(reply) > MAX_REPLY_CHARS:
            raise UsageError(f"the reply is over the limit of {MAX_REPLY_CHARS:,} characters")
        payments: Payments = {}
        try:
            text = encodable(reply)
            for move in self.chats[role].moves_in(text) if self.chats else [text]:
                _add(payments, self.match.play(encodable(move)))
                self._play_other_roles(payments)
                if self.match.role != role:
                    break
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
    if tasks := game.catalog.select():
        with suppress(Exception):  # A game that cannot start fails where it is played.
            match = Session(game, {"task_id": tasks[0].task_id}).match
            return type(match).teach is not Match.teach
    return True
