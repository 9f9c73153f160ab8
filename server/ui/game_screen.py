"""Draws a game's tab from one visitor's seat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from sparring.models import AdapterInfo, GameInfo
from sparring.server.ui import call_forms, pages
from sparring.server.ui.demo import BASE, RECORDED, TEACHER, TRAINED, Demo
from sparring.server.ui.layout import Control, Layout
from sparring.server.ui.losses import Loss
from sparring.server.ui.moves import Perspective
from sparring.server.ui.replays import Replay
from sparring.server.ui.saved_games import SavedGame
from sparring.server.ui.widget import MOVE_FIELDS


def field_name(role: str, number: int) -> str:
    return f"{MOVE_FIELDS}{role}/{number}"


def _its_score(info: AdapterInfo) -> str:
    level = info.options.get("difficulty")
    episodes = f"{level} test episodes" if level else "test episodes"
    return f" It wins {info.success_rate:.0%} of its {episodes}."


@dataclass(frozen=True)
class GameScreen:
    demo: Demo
    game: GameInfo
    layout: Layout

    def frame(self, players: Mapping[str, str]) -> str:
        """All that stays as it is while episodes are played."""
        return pages.render(
            "game_frame",
            game=self.game,
            layout=self.layout,
            has_model=bool(self.demo.trained_roles(self.game)),
            seats=self._seats(players),
            has_endpoints=bool(self.demo.settings.endpoints),
        )

    def _seats(self, players: Mapping[str, str]) -> str:
        offered = {
            role: dict.fromkeys([*self.demo.players(self.game.name, role), player])
            for role, player in players.items()
        }
        notes = dict.fromkeys(filter(None, (self._about(*seat) for seat in players.items())))
        return pages.render("seats", offered=offered, players=players, notes=notes)

    def _about(self, role: str, player: str) -> str:
        """Says what a player is, so that no script or recording is taken for a live model."""
        if player == TEACHER:
            return "The teacher is not a model. It is a script, and may read the answer."
        adapter = self.demo.shipped_for(self.game, role)
        rate = _its_score(adapter.info) if adapter else ""
        if adapter and player == RECORDED:
            model = PurePath(adapter.info.model).name
            live = "It plays live only where the extra `train` is installed."
            return f"This is a recording of {model} with its adapter.{rate} {live}"
        if player not in (BASE, TRAINED):
            return ""
        live = f"{PurePath(str(self.demo.settings.model)).name} plays the {role} live"
        slow = "The first move loads it, which can take a minute."
        return f"{live}, with its adapter.{rate} {slow}" if player == TRAINED else f"{live}. {slow}"

    def _controls(self, seen: Perspective, role: str) -> list[tuple[int, str, Control, str]]:
        """Each with its number, its field's name and its first text."""
        controls, view = [], seen.view_of(role)
        for number, control in enumerate(self.layout.controls):
            if view is None or role not in (control.roles or [role]) or not control.when(view):
                continue
            text = control.start(view) if control.start else ""
            sent = [move.text for move in seen.moves_of(role) if "def " in move.text]
            text = pages.unfenced(sent[-1]) if control.keeps_text and sent else text
            controls.append((number, field_name(role, number), control, text))
        return controls

    def _next_move(self, saved: SavedGame, seen: Perspective) -> str:
        due = str(seen.play.last.role)
        role = due if due in saved.yours else next(iter(saved.yours), "")
        tools = (seen.view_of(role) or {}).get("tools", []) if self.game.is_desk else []
        return pages.render(
            "next_move",
            due=due,
            player=saved.players[due],
            is_yours=due == role,
            is_paused=saved.is_paused,
            controls=self._controls(seen, role),
            tools=[(tool, call_forms.parameters(tool)) for tool in tools],
        )

    def regions(self, saved: SavedGame, play: Replay, losses: Sequence[Loss]) -> dict[str, str]:
        seen, is_done = Perspective(play, saved.yours), play.last.done
        corrections = self.layout.corrections(self.demo.space, play) if is_done else []
        below = [
            "" if is_done else self._next_move(saved, seen),
            pages.rewards(play, self.game.unpaid_roles, saved.yours, corrections, self.layout.tab),
            pages.render("losses", losses=losses, corrections=corrections),
        ]
        return {
            "seats": self._seats(saved.players),
            "board": pages.board(play, saved.yours, "".join(below)),
            "prompt": pages.render("prompt", seen=seen.latest),
        }
