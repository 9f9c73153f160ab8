"""Tries each way to a held-out task's answer, as a player that has no answer key."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx

from sparring.client.space import Space
from sparring.client.tasks import Reset, draw_episodes
from sparring.errors import NeedsAnswerKey
from sparring.models import Episode, GameInfo, Observation

_TASKS_TRIED = 4
# A shorter text, such as a digit, stands in an answer by chance.
_MIN_HINT_CHARS = 4


@dataclass(frozen=True)
class Attempt:
    """One way to an answer, tried on `tried` tasks. It worked on those in `leaked`."""

    name: str
    tried: int
    leaked: list[str]


def _is_answered(request: Callable[[Reset], object], reset: Reset) -> bool:
    try:
        request(reset)
    except NeedsAnswerKey:
        return False
    return True


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str):
        yield value


@dataclass(frozen=True)
class _Player:
    """`space` has the key, and `keyless` is the same server without it."""

    space: Space
    keyless: Space
    game: GameInfo

    def _observation(self, reset: Reset) -> Observation:
        with self.keyless.env(self.game.name) as env:
            seen: Observation = env.reset(**reset).observation
        return seen

    def _copy(self, player: str, reset: Reset) -> object:
        return self.keyless.episodes(self.game.name, player, [reset])

    def _ask_for_a_move(self, reset: Reset) -> object:
        episode = Episode(game=self.game.name, task_id=reset["task_id"], options=reset)
        return self.keyless.reply(self.game.players[0], episode)

    def _reset_with(self, options: Reset, reset: Reset) -> object:
        return self._observation(reset | options)

    def _reads_the_answer(self, reset: Reset) -> bool:
        """Whether the observation holds a part of the teacher's replies that no prompt does."""
        (won,) = self.space.episodes(self.game.name, "teacher", [reset])
        answer = " ".join(turn.reply for turn in won.turns)
        seen = self._observation(reset)
        # The source's name is the same for all its tasks, and may be in the paths of an answer.
        known = " ".join([*_texts(seen.messages), json.dumps(seen.tools), seen.tags["source"]])
        shown = _texts([seen.task_id, seen.options["task_id"], seen.tags, seen.view])
        return any(
            len(text) >= _MIN_HINT_CHARS and text in answer and text not in known for text in shown
        )

    def _leaves_by_reset(self, reset: Reset) -> bool:
        address = self.keyless.url + self.space.open_mcp_episode(self.game.name, reset).mcp_path
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "reset"}}
        answer = httpx.post(address, json=call, headers=self.keyless.headers, timeout=120).json()
        return not answer["result"]["isError"]

    def ways(self) -> dict[str, Callable[[Reset], bool]]:
        requests: dict[str, Callable[[Reset], object]] = {
            **{f"copy_{name}": partial(self._copy, name) for name in self.game.players},
            "ask_for_a_move": self._ask_for_a_move,
            "ask_for_a_recheck": lambda reset: self.keyless.recheck(self.game.name, reset, []),
            "unblind": partial(self._reset_with, {"blind": False}),
        }
        for role in [*self.game.roles, "all"]:
            if role != self.game.default_role:
                requests[f"look_as_{role}"] = partial(self._reset_with, {"role": role})
        ways: dict[str, Callable[[Reset], bool]] = {
            name: partial(_is_answered, request) for name, request in requests.items()
        }
        if self.game.has_teacher:
            ways["read_the_observation"] = self._reads_the_answer
        return ways | {"leave_by_reset": self._leaves_by_reset}


def attempts(space: Space, game: GameInfo, seed: int, options: Mapping[str, Any]) -> list[Attempt]:
    """Each way to an answer, and where it worked. Empty if the game has no held-out task."""
    split = next((name for name in ("test", "validation") if game.tasks[name]), None)
    if split is None:
        return []
    resets = draw_episodes(
        space, game.name, split, _TASKS_TRIED, seed, {"tools": options.get("tools")}
    )
    ways = _Player(space, space.without_answer_key(), game).ways()
    return [
        Attempt(name, len(resets), [reset["task_id"] for reset in resets if works(reset)])
        for name, works in ways.items()
    ]
