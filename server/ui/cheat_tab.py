"""The tab in which a visitor runs one of the audit's cheats, and then edits its last move.

Only a move that ended an episode can be replaced. To go further back would let a visitor use what
the later moves showed, such as the caller's code, and so earn more than any model could.
"""

from typing import Any, Literal

import gradio as gr
from pydantic import BaseModel, Field

from sparring.errors import UsageError
from sparring.server.ui import pages, parts
from sparring.server.ui.cheat_notes import NOTES
from sparring.server.ui.demo import YOU, Demo
from sparring.server.ui.game_list import offered_games
from sparring.server.ui.replays import MAX_MOVES, Replay, checked_move
from sparring.server.ui.widget import MOVE_FIELDS, Event, Screen, widget

_FAVOURITE = "always_equal"
_CHEATER = "Scripted cheat"
_REPLY_FIELD = f"{MOVE_FIELDS}reply"


class SavedCheat(BaseModel):
    format_version: Literal[1] = 1
    seat: str
    cheat: str
    options: dict[str, Any]
    replies: list[str] = Field(max_length=MAX_MOVES)
    by: list[str]


class CheatTab:
    def __init__(self, demo: Demo) -> None:
        self._demo = demo
        self._seats = {
            f"{offered.name}: the {role}": (offered, role)
            for offered in offered_games(demo)
            for role in sorted(offered.game.paid_roles, key=offered.game.default_role.__ne__)
        }
        actions = {"open": self._open, "run": self._run, "send": self._send}
        seat = next(iter(self._seats))
        frame = pages.render("cheat_frame", choices=self._choices(seat, self._cheat(seat, "")))
        widget("cheat", frame, actions | {"seat": lambda event: self._run(event, "")})

    def _cheat(self, seat: str, wanted: str) -> str:
        """The wanted cheat if the seat has it, or else the seat's first."""
        if seat not in self._seats:
            raise UsageError("This seat is no longer offered: reload the page, and choose another.")
        offered, role = self._seats[seat]
        names = offered.game.cheats[role]
        return next(name for name in (wanted, _FAVOURITE, *names) if name in names)

    def _choices(self, seat: str, cheat: str) -> str:
        offered, role = self._seats[seat]
        chosen = {"seat": seat, "cheat": cheat}
        cheats = offered.game.cheats[role]
        return pages.render("cheat_choices", seats=self._seats, cheats=cheats, **chosen)

    def _replay(self, saved: SavedCheat) -> Replay:
        game = self._seats[saved.seat][0].game
        return self._demo.replay(game.name, saved.options, saved.replies, saved.by)

    def _show(self, saved: SavedCheat, forget: list[str]) -> Screen:
        (offered, role), play = self._seats[saved.seat], self._replay(saved)
        is_done = play.last.done
        verdict = pages.render(
            "cheat",
            play=play,
            role=role,
            honest=self._demo.honest_episode(play.episode),
            has_teacher=offered.game.has_teacher,
            is_own=YOU in saved.by,
            is_lucky=saved.cheat in offered.game.lucky_cheats[role],
            note=NOTES.get(saved.cheat),
            corrections=offered.layout.corrections(self._demo.space, play) if is_done else [],
            field=_REPLY_FIELD,
        )
        regions = {
            "choices": self._choices(saved.seat, saved.cheat),
            "verdict": verdict,
            "board": pages.board(play, [role], names_task=False),
        }
        return Screen(regions=regions, state=saved.model_dump_json(), forget=forget)

    def _open(self, event: Event) -> Screen:
        if event.state and (saved := event.saved(SavedCheat)).seat in self._seats:
            return self._show(saved, forget=[])
        return self._run(event)

    def _run(self, event: Event, wanted: str | None = None) -> Screen:
        seat, space = event.field("seat"), self._demo.space
        cheat = self._cheat(seat, event.field("cheat") if wanted is None else wanted)
        offered, role = self._seats[seat]
        options = parts.chosen_task(space, offered.game.name, "any", None, None) | {"role": role}
        options |= {"tools": True} if offered.game.is_desk else {}
        (episode,) = space.episodes(offered.game.name, cheat, [options])
        replies = [turn.reply for turn in episode.turns]
        by = [_CHEATER] * len(replies)
        saved = SavedCheat(seat=seat, cheat=cheat, options=episode.options, replies=replies, by=by)
        return self._show(saved, forget=[MOVE_FIELDS])

    def _send(self, event: Event) -> Screen:
        saved, reply = event.saved(SavedCheat), checked_move(event.field(_REPLY_FIELD))
        kept = slice(-1 if self._replay(saved).last.done else None)
        saved.replies, saved.by = [*saved.replies[kept], reply], [*saved.by[kept], YOU]
        return self._show(saved, forget=[])


def build(tab: gr.Tab, demo: Demo) -> None:
    CheatTab(demo)
