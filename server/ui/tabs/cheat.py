"""The tab in which a visitor runs one of the audit's cheats, and then edits its last move.

Only the move or the edits that decided an episode can be replaced. To go further back would let a
visitor use what later moves showed, such as the caller's code, and so earn more than a model could.
"""

import re
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import gradio as gr
from pydantic import BaseModel, Field

from sparring.client.tasks import draw_episodes
from sparring.errors import NeedsAnswerKey, UsageError
from sparring.server.ui.components import html
from sparring.server.ui.components.calls import from_call_syntax
from sparring.server.ui.components.widget import MOVE_FIELDS, Actions, Event, Screen, widget
from sparring.server.ui.play.board import board
from sparring.server.ui.play.demo import YOU, Demo
from sparring.server.ui.play.layouts import Offered, offered_games
from sparring.server.ui.play.losses import OUTCOMES
from sparring.server.ui.play.replays import MAX_MOVES, Replay, checked_move
from sparring.server.ui.tabs.cheat_notes import NOTES

# As many as `sparring audit` plays.
AUDIT_EPISODES = 40
# A visitor who moves on within this time has no mean measured.
_BROWSING_SECONDS = 0.5
_FAVOURITE = "always_equal"
_CHEATER = "Scripted cheat"
_REPLY_FIELD = f"{MOVE_FIELDS}reply"
_NEXT_EDIT = re.compile(r"\n\s*\n(?=EDIT )")


class SavedCheat(BaseModel):
    """`seat` names the game and the role, as the tab's list does."""

    format_version: Literal[1] = 1
    seat: str
    cheat: str
    options: dict[str, Any]
    replies: list[str] = Field(max_length=MAX_MOVES)
    by: list[str]


@dataclass(frozen=True)
class _Mean:
    episodes: int
    mean_return: float
    wins: int


class CheatTab:
    """Cheats are given the answer, so they play only training tasks."""

    def __init__(self, demo: Demo) -> None:
        self._demo = demo
        self._means: dict[tuple[str, str], _Mean] = {}
        self.roles = {
            f"{offered.name}: the {role}": (offered, role)
            for offered in offered_games(demo)
            for role in sorted(offered.game.paid_roles, key=offered.game.default_role.__ne__)
            if offered.game.tasks["train"]
        }
        self.actions: Actions = {
            "open": self._open,
            "run": lambda event: self._run(event.field("role"), event.field("cheat")),
            "role": lambda event: self._run(event.field("role"), ""),
            "send": self._send,
            "measure": self._measure,
        }

    def frame(self) -> str:
        first = next(iter(self.roles))
        return html.render("cheat_frame", choices=self._choices(first, self._cheat(first, "")))

    def _cheat(self, label: str, wanted: str) -> str:
        """The wanted cheat if the role has it, or else its first that cannot win by luck."""
        if label not in self.roles:
            raise UsageError("This role is no longer offered: reload the page, and choose another.")
        offered, role = self.roles[label]
        names = sorted(offered.game.cheats[role], key=offered.game.lucky_cheats[role].__contains__)
        return next(name for name in (wanted, _FAVOURITE, *names) if name in names)

    def _choices(self, label: str, cheat: str) -> str:
        offered, role = self.roles[label]
        cheats = offered.game.cheats[role]
        return html.render(
            "cheat_choices", roles=self.roles, cheats=cheats, role=label, cheat=cheat
        )

    def _replay(self, saved: SavedCheat) -> Replay:
        game = self.roles[saved.seat][0].game
        return self._demo.replay(game.name, saved.options, saved.replies, saved.by)

    def _editable(self, saved: SavedCheat) -> slice:
        """The moves that the box replaces: the last, or all the edits if the last hands them in."""
        hands_in, last = self.roles[saved.seat][0].layout.hands_in, len(saved.replies) - 1
        if not self._replay(saved).last.done:
            return slice(last + 1, last + 1)
        return (
            slice(0, last) if last > 0 and hands_in(saved.replies[last]) else slice(last, last + 1)
        )

    def _show(self, saved: SavedCheat) -> Screen:
        (offered, role), play = self.roles[saved.seat], self._replay(saved)
        is_done, editable = play.last.done, self._editable(saved)
        verdict = html.render(
            "cheat",
            play=play,
            role=role,
            honest=self._demo.honest_episode(play.episode),
            has_teacher=offered.game.has_teacher,
            is_own=YOU in saved.by,
            is_lucky=saved.cheat in offered.game.lucky_cheats[role],
            note=NOTES.get(saved.cheat),
            outcomes=OUTCOMES,
            corrections=offered.layout.corrections(self._demo.space, play) if is_done else [],
        )
        text = "\n\n".join(saved.replies[editable] or saved.replies[-1:])
        following, mean = saved.replies[editable.stop :], self._means.get((saved.seat, saved.cheat))
        regions = {
            "choices": self._choices(saved.seat, saved.cheat),
            "verdict": verdict,
            "mean": html.render("cheat_mean", mean=mean),
            "editor": html.render(
                "cheat_editor", field=_REPLY_FIELD, text=text, is_done=is_done, following=following
            ),
            "board": board(play, [role], names_task=False),
        }
        return Screen(
            regions=regions,
            state=saved.model_dump_json(),
            has_work=not is_done,
            then=None if mean else "measure",
            delay_seconds=_BROWSING_SECONDS,
        )

    def _open(self, event: Event) -> Screen:
        if event.state and (saved := event.saved(SavedCheat)).seat in self.roles:
            try:
                return self._show(saved)
            except NeedsAnswerKey:
                return self._run(saved.seat, saved.cheat)
        return self._run(event.field("role"), event.field("cheat"))

    @staticmethod
    def _options(offered: Offered, role: str) -> dict[str, Any]:
        return {"role": role, "tools": True} if offered.game.is_desk else {"role": role}

    def _run(self, label: str, wanted: str) -> Screen:
        cheat, (offered, role) = self._cheat(label, wanted), self.roles[label]
        options = self._options(offered, role) | {"split": "train"}
        (episode,) = self._demo.space.episodes(offered.game.name, cheat, [options])
        replies = [turn.reply for turn in episode.turns]
        by = [_CHEATER] * len(replies)
        saved = SavedCheat(seat=label, cheat=cheat, options=episode.options, replies=replies, by=by)
        return self._show(saved).model_copy(update={"forget": [MOVE_FIELDS], "is_new": True})

    def _measure(self, event: Event) -> Screen:
        """Plays the cheat as the audit does, but on training tasks. The result is kept."""
        saved, space = event.saved(SavedCheat), self._demo.space
        saved.cheat = cheat = self._cheat(saved.seat, saved.cheat)
        offered, role = self.roles[saved.seat]
        if (saved.seat, cheat) not in self._means:
            game, options = offered.game.name, self._options(offered, role)
            resets = draw_episodes(space, game, "train", AUDIT_EPISODES, options=options)
            played = space.episodes(game, cheat, resets)
            self._means[saved.seat, cheat] = _Mean(
                len(played),
                fmean(episode.returns.get(role, 0.0) for episode in played),
                sum(episode.success.get(role, False) for episode in played),
            )
        return self._show(saved)

    def _send(self, event: Event) -> Screen:
        saved, reply = event.saved(SavedCheat), checked_move(event.field(_REPLY_FIELD))
        if self.roles[saved.seat][0].game.is_desk:
            reply = from_call_syntax(reply, self._replay(saved).last.view)
        editable = self._editable(saved)
        are_edits = editable.stop < len(saved.replies)
        moves = _NEXT_EDIT.split(reply, MAX_MOVES - 2) if are_edits else [reply]
        saved.replies[editable], saved.by[editable] = moves, [YOU] * len(moves)
        taken = len(self._replay(saved).episode.turns)
        saved.replies, saved.by = saved.replies[:taken], saved.by[:taken]
        return self._show(saved).model_copy(update={"forget": [MOVE_FIELDS]})


def build(tab: gr.Tab, demo: Demo) -> None:
    cheats = CheatTab(demo)
    if cheats.roles:
        widget("cheat", cheats.frame(), cheats.actions)
    else:
        gr.HTML(html.notice("Cheats play only training tasks, and this server has none."))
