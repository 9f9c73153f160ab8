"""Draws an episode: its game's board, and its rewards."""

import base64
from collections.abc import Collection, Sequence

from sparring.server.ui.components import html
from sparring.server.ui.components.reward_tables import Correction
from sparring.server.ui.play.layouts import Offered
from sparring.server.ui.play.losses import OUTCOMES
from sparring.server.ui.play.replays import Perspective, Replay
from sparring.server.ui.play.saved import link_to


def _template(play: Replay) -> str:
    """The board's template. A desk is known by its views, since any game may be one."""
    view, own = play.seen[0].view, f"game_{play.episode.game}"
    if view.keys() == {"line"} or view.keys() >= {"policy", "tools", "conversation"}:
        return "desk"
    return own if html.has_template(own) else "any_game"


def board(
    play: Replay, roles: Collection[str] = (), below: str = "", names_task: bool = True
) -> str:
    """The game's own view from `roles`, or a plain one. `below` is HTML to put under the moves."""
    seen = Perspective(play, roles)
    values = {"seen": seen, "below": below, "names_task": names_task and play.last.done}
    return html.render(_template(play), play=play, last=play.last, **values)


def rewards(
    play: Replay, offered: Offered, roles: Sequence[str], corrections: Sequence[Correction]
) -> str:
    """The card with the turn or the outcome, each reward that `roles` may see, and the link."""
    seen, episode = Perspective(play, roles), play.episode
    link, has_moves = link_to(episode, roles, offered.tab)
    # Built in the page, so that the server keeps no file of a visitor's. It has every role's side.
    download = base64.b64encode(episode.model_dump_json().encode() + b"\n").decode()
    unrewarded = offered.game.unpaid_roles
    return html.render(
        "rewards",
        play=play,
        roles=[role for role in episode.returns if role not in unrewarded and seen.sees(role)],
        has_one_try=play.last.role in offered.layout.roles_with_one_try,
        outcomes=OUTCOMES,
        corrections=corrections,
        link=link,
        has_moves=has_moves,
        download=download if seen.is_open else None,
    )
