"""Gives each role the player that a visitor chose, and deals them an episode."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparring.errors import NeedsAnswerKey, UsageError
from sparring.models import GameInfo
from sparring.server.ui.components.widget import HELD_OUT, Event
from sparring.server.ui.play.demo import RECORDED, SCRIPTED, TEACHER, TRAINED, YOU, Demo
from sparring.server.ui.play.layouts import Layout
from sparring.server.ui.play.replays import replay
from sparring.server.ui.play.saved import Link, SavedGame

_SHARED = "From a link"

Players = dict[str, str]


def _seed(text: str) -> int | None:
    digits = text.strip()
    if digits and not (digits.isdecimal() and len(digits) <= 18):
        raise UsageError("The seed must be a whole number, of at most 18 digits.")
    return int(digits) if digits else None


@dataclass(frozen=True)
class Dealer:
    demo: Demo
    game: GameInfo
    layout: Layout

    def with_scripts(self, yours: Sequence[str]) -> Players:
        """The visitor in these roles, and the scripted player in the others."""
        return {role: YOU if role in yours else SCRIPTED for role in self.game.roles}

    def _chosen_players(self, event: Event) -> Players:
        """The players in the page's lists, with the script in the place of a recording."""
        chosen = {role: event.field(f"player/{role}") for role in self.game.roles}
        players = {role: SCRIPTED if one == RECORDED else one for role, one in chosen.items()}
        for role, player in players.items():
            if player not in self.demo.players(self.game.name, role):
                raise UsageError(f"The {role}'s player is no longer offered: choose another.")
        return players

    def _own_players(self, event: Event) -> Players:
        """The chosen players, with the visitor back in any role that they left to watch."""
        try:
            lent = event.saved(SavedGame).lent
        except UsageError:
            lent = []
        return self._chosen_players(event) | dict.fromkeys(lent, YOU)

    def _role_option(self, players: Players) -> str:
        """The reset's `role`. The server plays the others, if the script was chosen for them."""
        main = self.game.default_role
        others = {player for role, player in players.items() if role != main}
        return "all" if self.layout.all_roles or others - {SCRIPTED} else main

    def _chosen_task(self, event: Event) -> dict[str, Any]:
        seed, level = _seed(event.field("seed")), event.field("difficulty")
        if task_id := event.field("task").strip():
            return {"task_id": task_id, "seed": seed}
        counts = self.demo.space.game(self.game.name).under(self.layout.options).tasks
        split = next((name for name, count in counts.items() if count), None)
        return {"split": split, "seed": seed, "difficulty": None if level in ("", "any") else level}

    def _options(self, event: Event, players: Players) -> dict[str, Any]:
        """The reset options. A shipped adapter that plays alone gets those that it was made for."""
        chosen = self._chosen_task(event) | {"role": self._role_option(players)}
        switched = {name: True for name in self.layout.switches if event.field(f"option/{name}")}
        role, *others = [r for r in players if players[r] != SCRIPTED] or [self.game.default_role]
        adapter = self.demo.shipped_for(self.game, role)
        if others or players[role] != TRAINED or not adapter:
            return chosen | self.layout.options | switched
        options = adapter.info.options | switched
        if "task_id" in chosen:
            options.pop("difficulty", None)
        elif event.field("difficulty") == self.layout.difficulty and "difficulty" in options:
            del chosen["difficulty"]
        return options | chosen

    def _deal(self, event: Event, players: Players, lent: Sequence[str] = ()) -> SavedGame:
        options = self._options(event, players)
        plays_alone = players == self.with_scripts([self.game.default_role])
        try:
            dealt = replay(self.demo.space, self.game.name, options)
        except NeedsAnswerKey:
            if not plays_alone:
                raise
            return self.in_main_role(options)
        if dealt.is_held_out and not plays_alone:
            raise UsageError(HELD_OUT)
        return SavedGame(options=dealt.episode.options, players=players, lent=list(lent))

    def in_main_role(self, options: dict[str, Any]) -> SavedGame:
        """The start of that task, as far as it opens with no answer key."""
        main, set_by = self.game.default_role, self.game.sets_task and self.game.sets_task.option
        allowed = {name: value for name, value in options.items() if name != set_by}
        dealt = replay(self.demo.space, self.game.name, allowed | {"role": main})
        return SavedGame(options=dealt.episode.options, players=self.with_scripts([main]))

    def new_episode(self, event: Event) -> SavedGame:
        return self._deal(event, self._own_players(event))

    def watch_script(self, event: Event) -> SavedGame:
        """An episode with the teacher in the visitor's roles, since the scripted player loses."""
        players = self._own_players(event)
        lent = [role for role, player in players.items() if player == YOU]
        taught = self.game.paid_roles if self.game.has_teacher else []
        roles = lent or [self.game.default_role]
        scripts = {role: TEACHER if role in taught else SCRIPTED for role in roles}
        return self._deal(event, players | scripts, lent)

    def watch_model(self, event: Event) -> SavedGame:
        """An episode of an adapter, in the visitor's role if it has one: live, or else recorded."""
        lent = [role for role, player in self._own_players(event).items() if player == YOU]
        trained = self.demo.trained_roles(self.game)
        role = next(role for role in (*lent, self.game.default_role, *trained) if role in trained)
        adapter = self.demo.shipped_for(self.game, role)
        if self.demo.is_trained(self.game.name, role) or not adapter:
            return self._deal(event, self.with_scripts([]) | {role: TRAINED}, lent)
        if not (episodes := adapter.episodes()):
            raise UsageError("This adapter has no recording, and cannot play live here.")
        episode, players = random.choice(episodes), self.with_scripts([]) | {role: RECORDED}
        return SavedGame(
            options=episode.options | {"role": self._role_option(players)},
            players=players,
            lent=lent,
            recording=[turn.reply for turn in episode.turns],
        )

    def taken_over(self, event: Event) -> SavedGame | None:
        """The same episode under its new players. None if it is over, or lacks a role of theirs."""
        players = self._chosen_players(event)
        if not event.state:
            return None
        saved = event.saved(SavedGame).changed(players=players, lent=[], is_paused=False)
        taken = {role for role, player in players.items() if player != SCRIPTED}
        has_roles = saved.options["role"] == "all" or taken <= {saved.options["role"]}
        play = self.demo.replay(self.game.name, saved.options, saved.replies, saved.by)
        if play.last.done or not has_roles:
            return None
        if play.is_held_out and not saved.yours:
            raise UsageError(HELD_OUT)
        return saved

    def with_new_players(self, event: Event) -> SavedGame:
        return self._deal(event, self._chosen_players(event))

    def from_link(self, link: Link) -> SavedGame:
        """The link's episode. If it names no role, as in version 1, you get the one due."""
        by = [_SHARED] * len(link.replies)
        play = replay(self.demo.space, self.game.name, link.options, link.replies, by)
        role = play.episode.options["role"]
        open_roles = self.game.roles if role == "all" else [role]
        due = play.last.role or (self.game.default_role if role == "all" else role)
        players = self.with_scripts([role for role in link.yours if role in open_roles] or [due])
        return SavedGame(options=link.options, players=players).as_played(play)
