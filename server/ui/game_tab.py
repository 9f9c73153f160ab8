"""The tab in which any game is watched or played. A game's own file gives it its layout."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from sparring.errors import SparringError, UsageError
from sparring.server.ui import call_forms, losses, pages, parts
from sparring.server.ui.dealer import SHARED as SHARED
from sparring.server.ui.dealer import Dealer
from sparring.server.ui.demo import PROGRAMS, RECORDED, YOU, Demo
from sparring.server.ui.game_screen import GameScreen, field_name
from sparring.server.ui.layout import Control as Control
from sparring.server.ui.layout import Layout as Layout
from sparring.server.ui.replays import Replay, checked_move, packed_link
from sparring.server.ui.saved_games import SavedGame
from sparring.server.ui.widget import MOVE_FIELDS, Event, Screen, widget

# A script answers at once, which is too quick to follow.
PAUSE_SECONDS = 0.7


class GameTab:
    """Each action takes the saved game that the browser sent, and gives the next screen."""

    def __init__(self, demo: Demo, game: str, layout: Layout) -> None:
        self._demo, self._layout, self._tab = demo, layout, layout.tab or game
        self._game = demo.games[game].under(layout.options)
        self._screen = GameScreen(demo, self._game, layout)
        self._dealer = dealer = Dealer(demo, self._game, layout)
        actions: dict[str, Callable[[Event], Screen]] = {
            "open": self._open,
            "new": lambda event: self._begin(dealer.new_episode(event)),
            "watch_script": lambda event: self._begin(dealer.watch_script(event)),
            "watch_model": lambda event: self._begin(dealer.watch_model(event)),
            "seat": self._change_seats,
            "send": self._send,
            "call": self._call,
            "advance": self._advance,
            "stop": lambda event: self._show(event.saved(SavedGame).changed(is_paused=True)),
            "resume": lambda event: self._show(event.saved(SavedGame).changed(is_paused=False)),
            "explain": self._explain,
        }
        widget(self._tab, self._screen.frame(dealer.seating([self._game.default_role])), actions)

    def opens_on(self, trigger: Any) -> None:
        """From then on, the page's address holds this tab's episode."""
        parts.show_in_address(trigger, "game", self._tab)

    def _replay(self, saved: SavedGame) -> Replay:
        return self._demo.replay(self._game.name, saved.options, saved.replies, saved.by)

    def _show(
        self, saved: SavedGame, forget: Sequence[str] = (), explained: Sequence[losses.Loss] = ()
    ) -> Screen:
        play = self._replay(saved)
        saved, due = saved.as_played(play), play.last.role
        screen = Screen(
            regions=self._screen.regions(saved, play, explained),
            state=saved.model_dump_json(),
            link=packed_link(play.episode, saved.yours)[0],
            forget=list(forget),
        )
        if due and due not in saved.yours and not saved.is_paused:
            screen.then = "advance"
            is_watched = saved.players[due] in (*PROGRAMS, RECORDED) and not saved.yours
            screen.delay_seconds = PAUSE_SECONDS * is_watched
        elif not explained and losses.losers(play, saved.yours):
            screen.then = "explain"
        return screen

    def _open(self, event: Event) -> Screen:
        if event.state:
            saved = event.saved(SavedGame)
            # A reload drops the visitor's key, so no endpoint is called unasked.
            due = self._replay(saved).last.role
            is_model_due = due and saved.players[due] not in (YOU, RECORDED, *PROGRAMS)
            return self._show(saved.changed(is_paused=True) if is_model_due else saved)
        if event.value:
            return self._show(self._dealer.from_link(event.value))
        return self._begin(self._dealer.new_episode(event))

    def _begin(self, saved: SavedGame) -> Screen:
        return self._show(saved, forget=[MOVE_FIELDS])

    def _change_seats(self, event: Event) -> Screen:
        if saved := self._dealer.reseated(event):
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
        control = self._layout.controls[int(event.value)]
        field = field_name(str(play.last.role), int(event.value))
        reply = control.reply(checked_move(event.field(field)))
        return self._show(saved.then(reply, YOU), forget=[] if control.keeps_text else [field])

    def _call(self, event: Event) -> Screen:
        saved, play = self._your_turn(event)
        reply = checked_move(call_forms.call_from(event, play.last.view["tools"]))
        return self._show(saved.then(reply, YOU), forget=[call_forms.CALL_FIELDS])

    def _advance(self, event: Event) -> Screen:
        """Plays one move that is not the visitor's."""
        saved = event.saved(SavedGame)
        play = self._replay(saved)
        player = saved.players[str(play.last.role)]
        try:
            if player == RECORDED:
                reply = saved.next_recorded_move()
            else:
                reply = self._demo.reply(player, play.episode, play.last, event.field("key"))
            return self._show(saved.then(reply, player))
        except SparringError as error:
            screen = self._show(saved.changed(is_paused=True))
            screen.problem = pages.sentence(error)
            return screen

    def _explain(self, event: Event) -> Screen:
        saved = event.saved(SavedGame)
        play = self._replay(saved)
        lost = losses.losers(play, saved.yours)
        explained = [losses.explain(self._demo, self._layout, play, role) for role in lost]
        return self._show(saved, explained=explained)


def build(demo: Demo, game: str, layout: Layout, opener: gr.Blocks | gr.Tab) -> GameTab:
    """Its first episode is dealt when it is first shown."""
    tab = GameTab(demo, game, layout)
    tab.opens_on(opener.select if isinstance(opener, gr.Tab) else opener.load)
    return tab
