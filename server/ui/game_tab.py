"""The tab in which any game is watched or played. A game's own file gives it its controls."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gradio as gr

from sparring.errors import SparringError, UsageError
from sparring.server.ui import pages, parts
from sparring.server.ui.demo import PROGRAMS, SCRIPTED, YOU, Demo
from sparring.server.ui.replays import Link, Replay, checked_move, replay

# A script answers at once, which is too quick to follow.
PAUSE_SECONDS = 0.7
SHARED = "From a link"
_KEPT_SECONDS = 3600

Updates = Iterator[dict[Any, Any]]


@dataclass(frozen=True)
class Control:
    """A field and its button. `reply` turns what was typed into a move.

    `start` gives a code editor its first text, from the role's view. `roles` are those who use it.
    """

    label: str
    button: str
    hint: str | None = None
    start: Callable[[dict[str, Any]], str] | None = None
    reply: Callable[[str], str] = str
    roles: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Layout:
    """With `all_seats`, the server plays no seat, so that each role's view can be shown."""

    controls: Sequence[Control] = (Control("Your reply", "Send"),)
    options: dict[str, Any] = field(default_factory=dict)
    difficulty: str = "any"
    task_hint: str = "random"
    all_seats: bool = False


@dataclass
class Visit:
    """One visitor's state in one tab. A loop of moves goes on only while `ticket` is its own."""

    play: Replay | None = None
    seats: dict[str, str] = field(default_factory=dict)
    ticket: int = 0
    is_running: bool = False


class GameTab:
    def __init__(self, demo: Demo, game: str, layout: Layout) -> None:
        self._demo, self._game, self._layout = demo, demo.games[game], layout
        with gr.Column(elem_id=game):
            self._draw()
        self._wire()

    def _draw(self) -> None:
        game, layout = self._game, self._layout
        with gr.Row(elem_classes="bar"):
            with gr.Column(scale=3, min_width=300):
                gr.HTML(pages.render("lede", text=game.description))
            self._watch = gr.Button("Watch an episode", variant="primary", min_width=170)
            self._new = gr.Button("New episode", min_width=130)
        with gr.Accordion("Players and task", open=False):
            with gr.Row():
                self._seats = [
                    gr.Dropdown(
                        self._demo.players(game.name, role),
                        value=YOU if role == game.default_role else SCRIPTED,
                        label=f"The {role}",
                        filterable=False,
                    )
                    for role in game.roles
                ]
                self._task: list[Any] = [
                    gr.Dropdown(parts.DIFFICULTIES, value=layout.difficulty, label="Difficulty"),
                    gr.Textbox(label="Task", placeholder=layout.task_hint),
                    gr.Textbox(label="Seed", placeholder="optional"),
                ]
            self._key = gr.Textbox(
                label="Your key for the endpoint",
                info="It is sent with each of your calls, and is never stored or logged.",
                type="password",
                visible=bool(self._demo.settings.endpoints),
            )
        with gr.Row():
            with gr.Column(scale=3, min_width=320):
                self._board = gr.HTML(elem_classes="board")
            with gr.Column(scale=2, min_width=300):
                self._controls = [self._draw_control(control) for control in layout.controls]
                self._notice = gr.HTML(elem_classes="may-be-empty")
                self._stop = gr.Button("Stop", variant="stop", visible=False)
                self._continue = gr.Button("Continue", visible=False)
                self._rewards = gr.HTML(elem_classes="rewards")
        with gr.Accordion("The exact prompt that a model gets", open=False):
            self._prompt = gr.HTML()
        self._visit = gr.State(Visit(), time_to_live=_KEPT_SECONDS)

    def _draw_control(self, control: Control) -> tuple[Any, Any, gr.Button]:
        box: Any
        with gr.Column(min_width=0) as group:
            if control.start:
                box = parts.editor(control.label)
            else:
                box = gr.Textbox(label=control.label, info=control.hint, max_lines=8)
            return group, box, gr.Button(control.button, variant="primary")

    def _wire(self) -> None:
        self.outputs = [self._board, self._notice, self._rewards, self._prompt, self._stop]
        self.outputs += [self._continue, *(part for three in self._controls for part in three)]
        self.outputs.append(self._visit)
        self._choices = [self._visit, self._key, *self._task, *self._seats]
        on = partial(parts.on, outputs=self.outputs)
        on([self._watch.click], partial(self._begin, True), self._choices)
        on([self._new.click, self._task[1].submit], partial(self._begin, False), self._choices)
        on([self._stop.click], self._halt, [self._visit])
        on([self._continue.click], self._go_on, [self._visit, self._key])
        for control, (_, box, button) in zip(self._layout.controls, self._controls, strict=True):
            triggers = [button.click] if control.start else [button.click, box.submit]
            on(triggers, partial(self._move, control, box), [self._visit, self._key, box])

    def opens_on(self, trigger: Any) -> None:
        def arrive(visit: Visit, request: gr.Request, *choices: Any) -> Updates:
            query = request.query_params
            if visit.play:
                yield self._shown(visit)
            elif query.get("game") == self._game.name and query.get("episode"):
                yield from self._follow_link(visit, query["episode"])
            else:
                yield from self._begin(False, visit, *choices)

        parts.on([trigger], arrive, self._choices, self.outputs)

    def _shown(self, visit: Visit, problem: object = None, fill: bool = False) -> dict[Any, Any]:
        """No field is written to unless `fill`, so that what was typed outlasts an error."""
        shown: dict[Any, Any] = {self._notice: pages.notice(problem or ""), self._visit: visit}
        if not (play := visit.play):
            return shown
        role = play.last.role
        is_yours = visit.seats.get(str(role)) == YOU
        shown |= {
            self._board: pages.board(play),
            self._rewards: pages.rewards(play, self._game.unpaid_roles),
            self._prompt: pages.render("prompt", messages=play.last.messages),
            self._stop: gr.update(visible=visit.is_running),
            self._continue: gr.update(visible=bool(role) and not (is_yours or visit.is_running)),
        }
        is_first = all(turn.role != role for turn in play.episode.turns)
        for control, (group, box, _) in zip(self._layout.controls, self._controls, strict=True):
            is_used = is_yours and role in (control.roles or [role])
            shown[group] = gr.update(visible=is_used)
            if is_used and control.start and fill and (is_first or SHARED in play.by[-1:]):
                shown[box] = control.start(play.last.view)
        return shown

    def _go_on(self, visit: Visit, key: str | None) -> Updates:
        """Plays each turn that is not the visitor's, and shows it."""
        visit.ticket = ticket = visit.ticket + 1
        problem = None
        while (play := visit.play) and play.last.role and visit.seats[play.last.role] != YOU:
            player, visit.is_running = visit.seats[play.last.role], True
            yield self._shown(visit)
            time.sleep(PAUSE_SECONDS * (player in PROGRAMS))
            try:
                reply = self._demo.reply(player, play.episode, play.last, key)
                play = play.then(self._demo.space, reply, player)
            except SparringError as error:
                problem = error
            if visit.ticket != ticket:
                yield self._shown(visit)
                return
            if problem:
                break
            visit.play = play
        visit.is_running = False
        yield self._shown(visit, problem, fill=not problem)

    def _halt(self, visit: Visit) -> dict[Any, Any]:
        visit.ticket, visit.is_running = visit.ticket + 1, False
        return self._shown(visit)

    def _begin(
        self, watch: bool, visit: Visit, key: str, level: str, task: str, seed: str, *players: str
    ) -> Updates:
        game = self._game
        chosen = (SCRIPTED if watch and player == YOU else player for player in players)
        seats = dict(zip(game.roles, chosen, strict=True))
        taken = [role for role in seats if seats[role] != SCRIPTED] or [game.default_role]
        role = "all" if self._layout.all_seats or taken[1:] else taken[0]
        try:
            options = parts.chosen_task(self._demo.space, game.name, level, task, parts.seed(seed))
            options |= self._layout.options | {"role": role}
            visit.play, visit.seats = replay(self._demo.space, game.name, options), seats
        except SparringError as error:
            yield self._shown(visit, error)
        else:
            yield from self._go_on(visit, key)

    def _follow_link(self, visit: Visit, text: str) -> Updates:
        game = self._game
        try:
            link = Link.read(text)
            makers = [SHARED] * len(link.replies)
            visit.play = replay(self._demo.space, game.name, link.options, link.replies, makers)
        except SparringError as error:
            yield self._shown(visit, error)
            return
        yours = link.options.get("role") if link.options.get("role") in game.roles else None
        visit.seats = dict.fromkeys(game.roles, SCRIPTED) | {yours or game.default_role: YOU}
        yield from self._go_on(visit, None)

    def _move(self, control: Control, box: Any, visit: Visit, key: str, text: str) -> Updates:
        try:
            if not (visit.play and visit.seats.get(str(visit.play.last.role)) == YOU):
                raise UsageError("It is not your move: start a new episode.")
            visit.play = visit.play.then(self._demo.space, control.reply(checked_move(text)), YOU)
        except SparringError as error:
            yield self._shown(visit, error)
            return
        for number, shown in enumerate(self._go_on(visit, key)):
            yield shown if control.start or number else shown | {box: ""}


def build(demo: Demo, game: str, layout: Layout, opener: gr.Blocks | gr.Tab) -> GameTab:
    """Its first episode is dealt when the page loads, or when its tab is chosen."""
    tab = GameTab(demo, game, layout)
    tab.opens_on(opener.select if isinstance(opener, gr.Tab) else opener.load)
    return tab
