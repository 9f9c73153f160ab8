"""The tab that puts the base model and a trained adapter on the same tasks.

A won episode shows its task's answer. So whole episodes are on training tasks, and of the test
tasks only the outcomes are shown.
"""

import random
from typing import Any

import gradio as gr
from pydantic import BaseModel, Field

from sparring.errors import SparringError, UsageError
from sparring.server.ui.components import html
from sparring.server.ui.components.widget import Actions, Event, Screen, visible_problem, widget
from sparring.server.ui.play.demo import BASE, TRAINED, Demo
from sparring.server.ui.play.replays import MAX_MOVES, Replay, replay
from sparring.server.ui.records import recorded


class SavedPair(BaseModel):
    """`number` is that of a recorded pair. The other fields are a live pair's."""

    source: str
    number: int = 0
    options: dict[str, Any] = {}
    base: list[str] = Field(default=[], max_length=MAX_MOVES)
    trained: list[str] = Field(default=[], max_length=MAX_MOVES)
    is_paused: bool = False


class BeforeAfterTab:
    def __init__(self, demo: Demo) -> None:
        self._demo = demo
        self._episodes = {f"Recorded: {n}": one for n, one in demo.shipped.items() if one.pairs()}
        self._outcomes = {
            f"Outcomes: {one.title}": one for one in recorded().results if one.outcomes
        }
        self._live = {f"Live: {name}": name for name in demo.settings.adapters}
        # The first is shown at once, so it loads a model only if the operator named one.
        own = [label for label, name in self._live.items() if name not in demo.shipped]
        self._sources = list(dict.fromkeys([*own, *self._episodes, *self._live, *self._outcomes]))
        self.actions: Actions = {
            "open": self._open,
            "draw": self._draw,
            "advance": self._advance,
            "stop": lambda event: self._show(event.saved(SavedPair), is_paused=True),
            "resume": lambda event: self._show(event.saved(SavedPair)),
        }

    def frame(self) -> str:
        return html.render("pair_frame", choices=self._choices(self._sources[0]))

    def _choices(self, source: str) -> str:
        draws = source not in self._outcomes
        return html.render("pair_choices", sources=self._sources, source=source, draws=draws)

    def _plays(self, saved: SavedPair) -> dict[str, Replay]:
        game = self._live[saved.source].partition("/")[0]
        return {
            player: self._demo.replay(game, saved.options, replies, [player] * len(replies))
            for player, replies in ((BASE, saved.base), (TRAINED, saved.trained))
        }

    def _show(self, saved: SavedPair, is_paused: bool = False) -> Screen:
        saved.is_paused, due = is_paused, None
        if result := self._outcomes.get(saved.source):
            body = html.render("outcomes", result=result)
        elif adapter := self._episodes.get(saved.source):
            pairs, info = adapter.pairs(), adapter.info
            game, pair = self._demo.games[info.game], pairs[saved.number % len(pairs)]
            body = html.render("pair_recorded", pair=pair, count=len(pairs), info=info, game=game)
        else:
            plays = self._plays(saved)
            due = next((player for player, play in plays.items() if not play.last.done), None)
            body = html.render(
                "pair_live",
                pair=[play.episode for play in plays.values()],
                role=self._live[saved.source].partition("/")[2],
                model=self._demo.settings.model_for(self._live[saved.source]),
                progress=due and self._demo.progress(due, self._live[saved.source]),
                is_paused=is_paused,
            )
        return Screen(
            regions={"choices": self._choices(saved.source), "pair": body},
            state=saved.model_dump_json(),
            then="advance" if due and not is_paused else None,
        )

    def _open(self, event: Event) -> Screen:
        if event.state and (saved := event.saved(SavedPair)).source in self._sources:
            return self._show(saved, is_paused=True)
        return self._draw(event)

    def _draw(self, event: Event) -> Screen:
        if (source := event.field("source")) not in self._sources:
            raise UsageError("This run is no longer offered: reload the page.")
        before = event.saved(SavedPair) if event.state else None
        number = before.number + 1 if before else random.randrange(1000)
        saved = SavedPair(source=source, number=number)
        if name := self._live.get(source):
            (game, role), adapter = name.split("/"), self._demo.shipped.get(name)
            modes = self._demo.games[game].training_modes
            options = adapter.info.options if adapter else next(iter(modes.values()))
            dealt = replay(self._demo.space, game, {**options, "split": "train", "role": role})
            saved.options = dealt.episode.options
        return self._show(saved)

    def _advance(self, event: Event) -> Screen:
        """Plays one move: the base model's episode first, and then the adapter's."""
        saved = event.saved(SavedPair)
        player, play = next(pair for pair in self._plays(saved).items() if not pair[1].last.done)
        try:
            (saved.base if player == BASE else saved.trained).append(self._demo.reply(player, play))
        except SparringError as error:
            screen = self._show(saved, is_paused=True)
            screen.problem = visible_problem(error)
            return screen
        return self._show(saved)


def build(tab: gr.Tab, demo: Demo) -> None:
    pairs = BeforeAfterTab(demo)
    widget("before-after", pairs.frame(), pairs.actions)
