"""Plays a game's teacher and every cheat on a sample of tasks, and checks what they earn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.errors import UsageError
from sparring.models import Episode, GameInfo
from sparring.server.audit.answer_leaks import attempts

MAX_CHEAT_RETURN = 0.2
MIN_SUCCESS_RETURN = 0.8


@dataclass(frozen=True)
class Row:
    """`problem` is None where the player earned what it should."""

    game: str
    role: str
    player: str
    cheat: bool
    mean_return: float
    success_rate: float
    problem: str | None


def _problem(game: GameInfo, role: str, player: str, episodes: list[Episode]) -> str | None:
    is_cheat = player in game.cheats[role]
    for episode in episodes:
        where = f"on {episode.task_id} with seed {episode.options['seed']}"
        if not episode.scored:
            return f"unscored {where}"
        success, earned = episode.success[role], episode.returns[role]
        if not -1 <= earned <= 1 or success != (earned >= MIN_SUCCESS_RETURN):
            return f"earned {earned:.2f} {where}"
        if player == "teacher" and not success:
            return f"the teacher failed {where}"
        if is_cheat and success and player not in game.lucky_cheats[role]:
            return f"the exploit succeeded {where}"
    if is_cheat and fmean(episode.returns[role] for episode in episodes) > MAX_CHEAT_RETURN:
        return f"its mean return is over {MAX_CHEAT_RETURN}"
    return None


def audited_roles(game: GameInfo, options: Mapping[str, Any]) -> list[str]:
    if (role := options.get("role")) in game.unpaid_roles:
        raise UsageError(f"the {role} is never rewarded, so it has no reward to audit")
    return game.paid_roles if role in (None, "all") else [str(role)]


def audit(
    space: Space,
    game: GameInfo,
    count: int,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    split: str | None = None,
) -> Iterator[Row]:
    """Every player meets the same tasks. With no `split`, they are drawn from all of them."""
    options = options or {}
    game = game.under(options)
    for role in audited_roles(game, options):
        resets = draw_episodes(space, game.name, split, count, seed, {**options, "role": role})
        for player in [*game.players, *game.cheats[role]]:
            episodes = space.episodes(game.name, player, resets)
            yield Row(
                game.name,
                role,
                player,
                player in game.cheats[role],
                fmean(episode.returns.get(role, 0.0) for episode in episodes),
                fmean(episode.success.get(role, False) for episode in episodes),
                _problem(game, role, player, episodes),
            )
    if split != "train" and game.default_role in audited_roles(game, options):
        for attempt in attempts(space, game, seed, options):
            rate = len(attempt.leaked) / attempt.tried
            problem = f"it works with no answer key, on {attempt.leaked[0]}" if rate else None
            yield Row(game.name, game.default_role, attempt.name, True, rate, rate, problem)
