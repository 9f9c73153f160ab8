"""Seats the players that a visitor chose, and deals them an episode."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparring.errors import UsageError
from sparring.models import GameInfo
from sparring.server.ui import parts
from sparring.server.ui.demo import RECORDED, SCRIPTED, TEACHER, TRAINED, YOU, Demo
from sparring.server.ui.layout import Layout
from sparring.server.ui.replays import Link, replay
from sparring.server.ui.saved_games import SavedGame
from sparring.server.ui.widget import Event

SHARED = "From a link"

Players = dict[str, str]


@dataclass(frozen=True)
class Dealer:
    demo: Demo
    game: GameInfo
    layout: Layout

    def seating(self, yours: Sequence[str]) -> Players:
        return {role: YOU if role in yours else SCRIPTED for role in self.game.roles}

    def _chosen_players(self, event: Event) -> Players:
        """A recording plays only its own episode, so the script takes its seat."""
        chosen = {role: event.field(f"seat/{role}") for role in self.game.roles}
        players = {role: SCRIPTED if one == RECORDED else one for role, one in chosen.items()}
        for role, player in players.items():
            if player not in self.demo.players(self.game.name, role):
                raise UsageError(f"The {role}'s player is no longer offered: choose another.")
        return players

    def _own_players(self, event: Event) -> Players:
        """The chosen players, with the visitor back in any seat that they left to watch."""
        try:
            lent = event.saved(SavedGame).lent
        except UsageError:
            lent = []
        return self._chosen_players(event) | dict.fromkeys(lent, YOU)

    def _role_option(self, players: Players) -> str:
        """The server's own script plays the other seats, if that is who was chosen for them."""
        main = self.game.default_role
        others = {player for role, player in players.items() if role != main}
        return "all" if self.layout.all_seats or others - {SCRIPTED} else main

    def _options(self, event: Event, players: Players) -> dict[str, Any]:
        """A shipped adapter that plays alone gets test tasks, as those that it was scored on."""
        level, task, seed = event.field("difficulty"), event.field("task"), event.field("seed")
        chosen = parts.chosen_task(self.demo.space, self.game.name, level, task, parts.seed(seed))
        switched = {name: True for name in self.layout.switches if event.field(f"option/{name}")}
        role, *others = [r for r in players if players[r] != SCRIPTED] or [self.game.default_role]
        adapter = self.demo.shipped_for(self.game, role)
        if others or players[role] != TRAINED or not adapter:
            return chosen | self.layout.options | switched | {"role": self._role_option(players)}
        options = adapter.info.options | switched
        if "task_id" in chosen:
            return options | {"difficulty": None} | chosen
        chosen |= {"split": "test"} if self.game.tasks["test"] else {}
        return chosen | options if level == self.layout.difficulty else options | chosen

    def _deal(self, event: Event, players: Players, lent: Sequence[str] = ()) -> SavedGame:
        dealt = replay(self.demo.space, self.game.name, self._options(event, players))
        return SavedGame(options=dealt.episode.options, players=players, lent=list(lent))

    def new_episode(self, event: Event) -> SavedGame:
        return self._deal(event, self._own_players(event))

    def watch_script(self, event: Event) -> SavedGame:
        """The teacher takes the visitor's seats, since the scripted player often loses."""
        players = self._own_players(event)
        lent = [role for role, player in players.items() if player == YOU]
        seats = lent or [self.game.default_role]
        taught = self.game.paid_roles if self.game.has_teacher else []
        scripts = {role: TEACHER if role in taught else SCRIPTED for role in seats}
        return self._deal(event, players | scripts, lent)

    def watch_model(self, event: Event) -> SavedGame:
        """In the visitor's seat, if that has an adapter. It is a recording if none can run here."""
        lent = [role for role, player in self._own_players(event).items() if player == YOU]
        trained = self.demo.trained_roles(self.game)
        role = next(role for role in (*lent, self.game.default_role, *trained) if role in trained)
        adapter = self.demo.shipped_for(self.game, role)
        if self.demo.is_trained(self.game.name, role) or not adapter:
            return self._deal(event, self.seating([]) | {role: TRAINED}, lent)
        episode = random.choice(adapter.episodes())
        return SavedGame(
            options=episode.options,
            players=self.seating([]) | {role: RECORDED},
            lent=lent,
            recording=[turn.reply for turn in episode.turns],
        )

    def reseated(self, event: Event) -> SavedGame | None:
        """The same episode under its new players. None if it is over, or has no seat for them."""
        players = self._chosen_players(event)
        if not event.state:
            return None
        saved = event.saved(SavedGame).changed(players=players, lent=[], is_paused=False)
        taken = {role for role, player in players.items() if player != SCRIPTED}
        has_seats = saved.options["role"] == "all" or taken <= {saved.options["role"]}
        play = self.demo.replay(self.game.name, saved.options, saved.replies, saved.by)
        return saved if has_seats and not play.last.done else None

    def with_new_players(self, event: Event) -> SavedGame:
        return self._deal(event, self._chosen_players(event))

    def from_link(self, text: str) -> SavedGame:
        """A link that names no seat, as those of version 1, gives the seat whose move is due."""
        link = Link.read(text)
        by = [SHARED] * len(link.replies)
        play = replay(self.demo.space, self.game.name, link.options, link.replies, by)
        role = play.episode.options["role"]
        seated = self.game.roles if role == "all" else [role]
        due = play.last.role or (self.game.default_role if role == "all" else role)
        players = self.seating([role for role in link.yours if role in seated] or [due])
        return SavedGame(options=link.options, players=players).as_played(play)
