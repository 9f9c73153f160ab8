"""The tab in which any game is watched or played."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from sparring.errors import NeedsAnswerKey, SparringError, UsageError
from sparring.models import AdapterInfo
from sparring.server.ui.components import calls, html
from sparring.server.ui.components.widget import (
    HELD_OUT,
    MOVE_FIELDS,
    Actions,
    Event,
    Screen,
    visible_problem,
)
from sparring.server.ui.play import losses
from sparring.server.ui.play.board import board, rewards
from sparring.server.ui.play.dealer import Dealer
from sparring.server.ui.play.demo import BASE, PROGRAMS, RECORDED, TEACHER, TRAINED, YOU, Demo
from sparring.server.ui.play.layouts import Control, Offered
from sparring.server.ui.play.replays import Perspective, Replay, checked_move
from sparring.server.ui.play.saved import Link, SavedGame, packed_link

# A script answers at once, which is too quick to follow.
PAUSE_SECONDS = 0.7


def _field_name(role: str, number: int) -> str:
    return f"{MOVE_FIELDS}{role}/{number}"


class _Drawing:
    """The tab's HTML, from one visitor's roles."""

    def __init__(self, demo: Demo, offered: Offered) -> None:
        self._demo, self._offered = demo, offered
        self._game, self._layout = offered.game, offered.layout

    def frame(self, players: Mapping[str, str]) -> str:
        return html.render(
            "game_frame",
            game=self._game,
            layout=self._layout,
            has_model=bool(self._demo.trained_roles(self._game)),
            players=self._players(players),
            has_endpoints=bool(self._demo.settings.endpoints),
        )

    def _players(self, players: Mapping[str, str]) -> str:
        offered = {
            role: dict.fromkeys([*self._demo.players(self._game.name, role), player])
            for role, player in players.items()
        }
        notes = dict.fromkeys(filter(None, (self._about(*pair) for pair in players.items())))
        return html.render("players", offered=offered, players=players, notes=notes)

    def _score(self, info: AdapterInfo) -> str:
        episodes = " ".join(filter(None, [info.options.get("difficulty"), "test episodes"]))
        is_current = info.rules_version == self._game.rules_version
        rules = "" if is_current else ", under earlier rules"
        return (
            " This is a training task, which it may have met. "
            f"It won {info.success_rate:.0%} of its {episodes}{rules}."
        )

    def _about(self, role: str, player: str) -> str:
        """What a player is, so that no script or recording is taken for a live model."""
        if player == TEACHER:
            return "The teacher is not a model. It is a script, and may read the answer."
        adapter = self._demo.shipped_for(self._game, role)
        score = self._score(adapter.info) if adapter else ""
        if adapter and player == RECORDED:
            model = PurePath(adapter.info.model).name
            live = "It plays live only where the extra `train` is installed."
            return f"This is a recording of {model} with its adapter.{score} {live}"
        if player not in (BASE, TRAINED):
            return ""
        model = PurePath(self._demo.settings.model_for(f"{self._game.name}/{role}")).name
        live = f"{model} plays the {role} live"
        return f"{live}, with its adapter.{score}" if player == TRAINED else f"{live}."

    def _controls(self, seen: Perspective, role: str) -> list[tuple[int, str, Control, str]]:
        """The role's controls, each with its number, its field's name and its first text."""
        controls, view = [], seen.view_of(role)
        for number, control in enumerate(self._layout.controls):
            if view is None or role not in (control.roles or [role]) or not control.when(view):
                continue
            text = control.start(view) if control.start else ""
            sent = [move.text for move in seen.moves_of(role) if "def " in move.text]
            text = html.unfenced(sent[-1]) if control.keeps_text and sent else text
            controls.append((number, _field_name(role, number), control, text))
        return controls

    def _next_move(self, saved: SavedGame, seen: Perspective) -> str:
        due = str(seen.play.last.role)
        role = due if due in saved.yours else next(iter(saved.yours), "")
        tools = (seen.view_of(role) or {}).get("tools", []) if self._game.is_desk else []
        return html.render(
            "next_move",
            due=due,
            player=saved.players[due],
            progress=self._demo.progress(saved.players[due], f"{self._game.name}/{due}"),
            is_yours=due == role,
            is_paused=saved.is_paused,
            controls=self._controls(seen, role),
            tools=[(tool, calls.parameters(tool)) for tool in tools],
        )

    def regions(
        self, saved: SavedGame, play: Replay, explained: Sequence[losses.Loss]
    ) -> dict[str, str]:
        seen, is_done = Perspective(play, saved.yours), play.last.done
        may_correct = is_done and not play.is_held_out
        corrections = self._layout.corrections(self._demo.space, play) if may_correct else []
        below = [
            "" if is_done else self._next_move(saved, seen),
            rewards(play, self._offered, saved.yours, corrections),
            html.render("losses", play=play, losses=explained, corrections=corrections),
        ]
        return {
            "players": self._players(saved.players),
            "board": board(play, saved.yours, "".join(below)),
            "prompt": html.render("prompt", seen=seen.latest),
        }


class GameTab:
    """Each of `actions` takes the saved game that the browser sent, and gives the next screen."""

    def __init__(self, demo: Demo, offered: Offered) -> None:
        self._demo, self._game, self._layout = demo, offered.game, offered.layout
        self._drawing = _Drawing(demo, offered)
        self._dealer = dealer = Dealer(demo, offered.game, offered.layout)
        self.actions: Actions = {
            "open": self._open,
            "new": lambda event: self._begin(dealer.new_episode(event)),
            "watch_script": lambda event: self._begin(dealer.watch_script(event)),
            "watch_model": lambda event: self._begin(dealer.watch_model(event)),
            "players": self._change_players,
            "send": self._send,
            "call": self._call,
            "advance": self._advance,
            "stop": lambda event: self._show(event.saved(SavedGame).changed(is_paused=True)),
            "resume": lambda event: self._show(event.saved(SavedGame).changed(is_paused=False)),
            "explain": self._explain,
        }

    def frame(self) -> str:
        """The HTML that stays as it is while episodes are played."""
        return self._drawing.frame(self._dealer.with_scripts([self._game.default_role]))

    def _replay(self, saved: SavedGame) -> Replay:
        return self._demo.replay(self._game.name, saved.options, saved.replies, saved.by)

    def _show(
        self, saved: SavedGame, forget: Sequence[str] = (), explained: Sequence[losses.Loss] = ()
    ) -> Screen:
        play = self._replay(saved)
        saved, due = saved.as_played(play), play.last.role
        screen = Screen(
            regions=self._drawing.regions(saved, play, explained),
            state=saved.model_dump_json(),
            link=packed_link(play.episode, saved.yours)[0],
            forget=list(forget),
            has_work=bool(due) and YOU in saved.by,
        )
        if due and due not in saved.yours and not saved.is_paused:
            screen.then = "advance"
            if saved.players[due] in (*PROGRAMS, RECORDED) and not saved.yours:
                screen.delay_seconds = PAUSE_SECONDS
        elif not explained and losses.losers(play, saved.yours):
            screen.then = "explain"
        return screen

    def _begin(self, saved: SavedGame) -> Screen:
        return self._show(saved, forget=[MOVE_FIELDS]).model_copy(update={"is_new": True})

    def _resumed(self, saved: SavedGame) -> SavedGame:
        """The game after a reload. That drops the visitor's key, so no model is called unasked."""
        due = self._replay(saved).last.role
        is_model_due = due and saved.players[due] not in (YOU, RECORDED, *PROGRAMS)
        return saved.changed(is_paused=True) if is_model_due else saved

    def _open(self, event: Event) -> Screen:
        if not (event.state or event.value):
            return self._begin(self._dealer.new_episode(event))
        stored = event.saved(SavedGame) if event.state else Link.read(event.value)
        try:
            if isinstance(stored, Link):
                return self._show(self._dealer.from_link(stored))
            return self._show(self._resumed(stored))
        except NeedsAnswerKey:
            screen = self._show(self._dealer.in_main_role(stored.options))
            screen.problem = (
                f"{HELD_OUT} This episode shows another role's side, so here is its task from "
                f"the start, with you as the {self._game.default_role}."
            )
            return screen

    def _change_players(self, event: Event) -> Screen:
        if saved := self._dealer.taken_over(event):
            return self._show(saved)
        return self._begin(self._dealer.with_new_players(event))

    def _your_turn(self, event: Event) -> tuple[SavedGame, Replay]:
        saved = event.saved(SavedGame)
        play = self._replay(saved)
        if play.last.role not in saved.yours:
            raise UsageError(f"It is the {play.last.role}'s move, and not yours.")
        return saved, play

    def _send(self, event: Event) -> Screen:
        saved, play = self._your_turn(event)
        role, view, controls = str(play.last.role), play.last.view, self._layout.controls
        control, field = controls[int(event.value)], _field_name(role, int(event.value))
        reply = control.reply(checked_move(event.field(field)), view)
        forget = []
        for number, other in enumerate(controls):
            if other.applied_in and other is not control:
                if other.is_blank(event.field(_field_name(role, number))):
                    forget.append(_field_name(role, number))  # So that it names the newest file.
                elif self._layout.hands_in(reply):
                    raise UsageError(
                        f"Your edit is not applied yet. Press {other.button} first, or empty its "
                        "box. No turn was used."
                    )
        saved = saved.then(reply, YOU)
        if key := control.applied_in:
            is_finished = (self._replay(saved).view_of(role) or {}).get(key) != view.get(key)
        else:
            is_finished = not control.keeps_text
        return self._show(saved, [*forget, field] if is_finished else forget)

    def _call(self, event: Event) -> Screen:
        saved, play = self._your_turn(event)
        reply = checked_move(calls.call_from_form(event, play.last.view["tools"]))
        return self._show(saved.then(reply, YOU), forget=[calls.CALL_FIELDS])

    def _advance(self, event: Event) -> Screen:
        """Plays one move that is not the visitor's."""
        saved = event.saved(SavedGame)
        play = self._replay(saved)
        player = saved.players[str(play.last.role)]
        try:
            if player == RECORDED:
                reply = saved.next_recorded_move()
            else:
                reply = self._demo.reply(player, play, event.field("key"))
            return self._show(saved.then(reply, player))
        except SparringError as error:
            screen = self._show(saved.changed(is_paused=True))
            screen.problem = visible_problem(error)
            return screen

    def _explain(self, event: Event) -> Screen:
        saved = event.saved(SavedGame)
        play = self._replay(saved)
        lost = losses.losers(play, saved.yours)
        explained = [losses.explain(self._demo, self._layout, play, role) for role in lost]
        return self._show(saved, explained=explained)
