"""Plays a split with the policies that a command was given."""

import logging
from collections.abc import Mapping
from typing import Any

from sparring.client.policies.specs import PolicySpec, make_policies
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.models import Episode

_log = logging.getLogger(__name__)


def play_split(
    space: Space,
    game: str,
    split: str,
    count: int,
    seed: int,
    options: dict[str, Any],
    specs: Mapping[str, PolicySpec],
    base_url: str | None,
) -> list[Episode]:
    return play_episodes(
        space,
        game,
        draw_episodes(space, game, split, count, seed, options),
        make_policies(space, space.game(game), specs, base_url, seed),
        on_progress=lambda done: _log.info("Played %d of %d episodes", done, count),
    )
