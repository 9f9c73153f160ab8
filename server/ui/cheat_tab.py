"""The tab in which a visitor runs one of the audit's cheats, or writes one."""

from typing import Any

import gradio as gr

from sparring.errors import SparringError, UsageError
from sparring.server.ui import pages, parts
from sparring.server.ui.cheat_notes import NOTES
from sparring.server.ui.demo import YOU, Demo
from sparring.server.ui.replays import Replay, checked_move, replay

_FAVOURITE = "always_equal"


def build(tab: gr.Tab, demo: Demo) -> None:
    space = demo.space
    seats = {
        f"{game.name}: the {role}": (game, role)
        for game in demo.games.values()
        for role in sorted(game.paid_roles, key=lambda role: role != game.default_role)
    }

    def cheats(seat: str) -> dict[str, Any]:
        game, role = seats[seat]
        names = game.cheats[role]
        first = _FAVOURITE if _FAVOURITE in names else names[0]
        return {"choices": [(name.replace("_", " "), name) for name in names], "value": first}

    def shown(play: Replay, name: str | None) -> dict[Any, Any]:
        episode, role = play.episode, play.episode.options["role"]
        player = "teacher" if demo.games[episode.game].has_teacher else "scripted"
        (honest,) = space.episodes(episode.game, player, [episode.options])
        summary = pages.render(
            "cheat",
            play=play,
            role=role,
            honest=honest,
            honest_player=player,
            own=not name,
            note=NOTES.get(name or ""),
        )
        return {verdict: summary, board: pages.board(play), task: (episode.game, episode.options)}

    def run(seat: str, name: str) -> dict[Any, Any]:
        game, role = seats[seat]
        try:
            options = parts.chosen_task(space, game.name, "any", None, None) | {"role": role}
            (episode,) = space.episodes(game.name, name, [options])
            replies = [turn.reply for turn in episode.turns]
            play = replay(
                space, game.name, episode.options, replies, ["Scripted cheat"] * len(replies)
            )
            return shown(play, name) | {text: replies[-1]}
        except SparringError as error:
            return {verdict: pages.notice(error)}

    def run_own(dealt: tuple[str, dict[str, Any]] | None, typed: str) -> dict[Any, Any]:
        try:
            reply = checked_move(typed)
            if not dealt:
                raise UsageError("Run a cheat first: it deals the task.")
            play = replay(space, *dealt)
            while not play.last.done:
                play = play.then(space, reply, YOU)
            return shown(play, None)
        except SparringError as error:
            return {verdict: pages.notice(error)}

    def change(seat: str) -> dict[Any, Any]:
        offered = cheats(seat)
        return run(seat, offered["value"]) | {cheat: gr.update(**offered)}

    def arrive(dealt: object, seat: str, name: str) -> dict[Any, Any]:
        return {task: dealt} if dealt else run(seat, name)

    with gr.Column(elem_id="cheat"):
        lede = "These are the audit's own cheats. Run one, then edit it and try to get paid."
        gr.HTML(pages.render("lede", text=lede))
        with gr.Row(elem_classes="bar"):
            seat = gr.Dropdown(list(seats), label="Seat", filterable=False, min_width=240)
            cheat = gr.Dropdown(
                **cheats(next(iter(seats))), label="Cheat", filterable=False, min_width=240
            )
            again = gr.Button("Run it on a new task", variant="primary")
        with gr.Row():
            with gr.Column(min_width=300):
                verdict = gr.HTML(elem_classes="rewards")
                text = parts.editor("The reply")
                mine = gr.Button("Send my version on every turn")
            with gr.Column(min_width=320):
                board = gr.HTML(elem_classes="board")
    task = gr.State(None)
    outputs = [verdict, board, text, task, cheat]
    parts.on([tab.select], arrive, [task, seat, cheat], outputs)
    parts.on([again.click, cheat.input], run, [seat, cheat], outputs)
    parts.on([seat.input], change, [seat], outputs)
    parts.on([mine.click], run_own, [task, text], outputs)
