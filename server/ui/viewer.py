"""The page of `sparring view`. It replays stored episodes, to show them as the demo would."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gradio as gr
from fastapi import FastAPI
from more_itertools import map_reduce

from sparring.client.space import Space
from sparring.errors import NeedsAnswerKey, SparringError
from sparring.models import Episode
from sparring.server.ui.components import html
from sparring.server.ui.components.widget import on
from sparring.server.ui.page import mounted
from sparring.server.ui.play.board import board
from sparring.server.ui.play.losses import OUTCOMES
from sparring.server.ui.play.replays import Replay, replay

_KINDS = ("failure", "unscored", "success")
_STORED = "Stored"


@dataclass(frozen=True)
class Entry:
    """`group` names the evaluation or the stage that the episode is from."""

    group: str
    episode: Episode

    @property
    def kind(self) -> str:
        episode = self.episode
        roles = {turn.role for turn in episode.turns} & episode.success.keys()
        has_won = bool(roles) and all(episode.success[role] for role in roles)
        return "unscored" if not episode.scored else "success" if has_won else "failure"

    def summary(self) -> dict[str, Any]:
        facts = self.episode.model_dump(include={"task_id", "sample", "outcome", "returns"})
        return {"group": self.group, "kind": self.kind, "seed": self.episode.key[1], **facts}


def failures_first(stored: Sequence[tuple[str, Episode]]) -> list[Entry]:
    """The entries, with the failures first in each group. The groups keep their order."""
    groups = map_reduce((Entry(*pair) for pair in stored), lambda entry: entry.group).values()
    return [entry for own in groups for entry in sorted(own, key=lambda e: _KINDS.index(e.kind))]


def _replayed(space: Space, episode: Episode) -> Replay:
    """Its replay. Raises SparringError unless the server plays it just as it was stored."""
    replies = [turn.reply for turn in episode.turns]
    play = replay(space, episode.game, episode.options, replies, [_STORED] * len(replies))
    then, now = (
        (one.outcome, one.returns, [turn.messages[-1:] for turn in one.turns])
        for one in (episode, play.episode)
    )
    if then != now:
        raise SparringError("today's rules would play it otherwise")
    return play


def panels(space: Space | None, episode: Episode) -> tuple[str, str, str]:
    """A notice, the game's board and the transcript."""
    transcript = html.render("stored", episode=episode, outcomes=OUTCOMES)
    if "patch" in episode.artifacts and episode.turns:
        statement = episode.turns[0].messages[-1]["content"]
        return "", html.render("stored_patch", episode=episode, statement=statement), transcript
    if not (space and episode.scored):
        return html.notice(episode.error or ""), "", transcript
    try:
        return "", board(_replayed(space, episode)), transcript
    except NeedsAnswerKey:
        reason = "its board needs the server's answer key: set SPARRING_ANSWER_KEY."
    except SparringError as error:
        reason = f"{error}. Tasks of your own need --tasks or --env-url."
    return html.notice(f"Only its transcript is shown, since {reason}"), "", transcript


def viewer_app(title: str, entries: Sequence[Entry], space: Space | None) -> FastAPI:
    groups = map_reduce(entries, lambda entry: entry.group)

    def choices(group: str) -> list[tuple[str, int]]:
        return [
            (f"{at + 1}. {entry.kind}: {entry.episode.task_id}", at)
            for at, entry in enumerate(groups[group])
        ]

    def show(group: str, at: int | None, step: int = 0) -> list[Any]:
        own = groups[group]
        at = ((at or 0) + step) % len(own)
        counts = ", ".join(f"{sum(e.kind == kind for e in own)} {kind}" for kind in _KINDS)
        lede = html.render("lede", text=f"{title}: {counts}. Failures come first.")
        return [gr.update(choices=choices(group), value=at), lede, *panels(space, own[at].episode)]

    with gr.Blocks(title="Sparring: episodes", analytics_enabled=False) as page:
        lede = gr.HTML()
        with gr.Row(elem_classes="bar"):
            group = gr.Dropdown(list(groups), label="From", visible=len(groups) > 1)
            chosen = gr.Dropdown(choices(next(iter(groups))), label="Episode", scale=2)
            previous, following = gr.Button("Previous"), gr.Button("Next", variant="primary")
        notice = gr.HTML(elem_classes="may-be-empty")
        with gr.Row(elem_classes="wraps"):
            drawn = gr.HTML(elem_classes="board stacked may-be-blank")
            transcript = gr.HTML(elem_classes="transcript")
        outputs = [chosen, lede, notice, drawn, transcript]
        on([page.load, group.change], lambda name: show(name, 0), [group], outputs)
        on([chosen.input], show, [group, chosen], outputs)
        on([previous.click], partial(show, step=-1), [group, chosen], outputs)
        on([following.click], partial(show, step=1), [group, chosen], outputs)
    return mounted(FastAPI(openapi_url=None), page)
