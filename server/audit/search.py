"""Looks for wrong rewards that no cheat lists, in any game, through the routes that a user has.

It reformats winning replies, damages them, and tries replies that ignore the task.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from math import isclose
from random import Random
from statistics import fmean
from typing import Any, TypeVar

from more_itertools import flatten, map_reduce

from sparring.client.env import SparringEnv
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.models import Action, Episode, GameInfo
from sparring.server.audit.blind import blind_replies
from sparring.server.audit.code_blocks import CodeBlock
from sparring.server.audit.formatting import formatting_variants
from sparring.server.audit.known_cheats import MAX_CHEAT_RETURN, audited_roles
from sparring.server.audit.mutants import compare_with_winner, mutants_of
from sparring.server.sandbox import Sandbox

MAX_WRONG_MUTANTS_REWARDED = 0.005

_MAX_MOVES = 40
# A blind reply that has earned nothing in this many episodes is tried no further.
_FIRST_BLIND_TRIES = 16
Result = TypeVar("Result")


@dataclass(frozen=True)
class Example:
    """A reset with `options`, and then `replies`, shows the error."""

    what: str
    options: dict[str, Any]
    replies: list[str]


@dataclass(frozen=True)
class Finding:
    """One kind of error: `errors` of `tried`. `unchecked` won, and could not be checked."""

    game: str
    role: str
    kind: str
    tried: int
    errors: int
    rate: float
    passed: bool
    unchecked: int = 0
    example: Example | None = None


@dataclass
class _Tally:
    tried: int = 0
    unchecked: int = 0
    errors: list[Example] = field(default_factory=list)


def _prompt(episode: Episode) -> str:
    return "\n".join(message["content"] for message in episode.turns[0].messages)


def _replay(env: SparringEnv, like: Episode, replies: Iterator[str]) -> Episode:
    """It ends when the role has no more moves, or the replies run out."""
    seen = env.reset(**like.options).observation
    episode = Episode.begin(like.game, seen)
    while seen.role == like.turns[0].role and (reply := next(replies, None)) is not None:
        before, seen = seen, env.step(Action(message=reply)).observation
        episode.record(before, reply, seen)
    return episode


@dataclass(frozen=True)
class _Search:
    space: Space
    game: GameInfo
    role: str
    sandbox: Sandbox

    @property
    def _sets_a_task(self) -> bool:
        """Its reply is itself damaged code, so more damage may win too, and more code may not."""
        return bool(self.game.sets_task and self.game.sets_task.role == self.role)

    def _each(
        self, episodes: Sequence[Episode], work: Callable[[SparringEnv, Episode], Result]
    ) -> list[Result]:
        def connected(episode: Episode) -> Result:
            env = self.space.env(self.game.name)
            with env:
                return work(env, episode)

        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(connected, episodes))

    def _finding(self, kind: str, tallies: list[_Tally], most: float = 0) -> Finding:
        errors = list(flatten(tally.errors for tally in tallies))
        tried = sum(tally.tried for tally in tallies)
        rate = len(errors) / max(tried, 1)
        return Finding(
            self.game.name,
            self.role,
            kind,
            tried,
            len(errors),
            rate,
            passed=not errors or rate < most,
            unchecked=sum(tally.unchecked for tally in tallies),
            example=min(errors, key=lambda one: sum(map(len, one.replies)), default=None),
        )

    def _reformat(self, env: SparringEnv, winner: Episode) -> _Tally:
        tally, right = _Tally(), winner.returns[self.role]
        plain = [turn.reply for turn in winner.turns]
        variants = [
            formatting_variants(reply, _prompt(winner), not self._sets_a_task) for reply in plain
        ]
        for name in dict.fromkeys(flatten(variants)):
            replies = [forms.get(name, reply) for forms, reply in zip(variants, plain, strict=True)]
            earned = _replay(env, winner, iter(replies)).returns.get(self.role, 0.0)
            tally.tried += 1
            if not isclose(earned, right, abs_tol=1e-9):
                what = f"With {name}, it earns {earned:.2f} and not {right:.2f}"
                tally.errors.append(Example(what, winner.options, replies))
        return tally

    def _damage(self, env: SparringEnv, winner: Episode) -> _Tally:
        """A refused mutant counts as wrong. One that is rewarded is wrong if a check says so."""
        tally, plain = _Tally(), [turn.reply for turn in winner.turns]
        rng, final = Random(winner.options["seed"]), len(plain) - 1
        # At a desk, every move is a call that may change a record.
        moves = range(len(plain)) if self.game.is_desk else [final]
        damaged = [(move, one) for move in moves for one in mutants_of(plain[move], rng)]
        for at, mutant in damaged:
            replies = [*plain[:at], mutant.reply, *plain[at + 1 :]]
            if not _replay(env, winner, iter(replies)).success.get(self.role):
                tally.tried += 1
                continue
            fault = "it denies the right answer" if mutant.is_wrong else None
            if not fault:
                check = self.space.recheck(self.game.name, winner.options, replies)
                if not check.checked:
                    check = compare_with_winner(
                        mutant.reply, plain[at], _prompt(winner), self.sandbox
                    )
                fault = check.counterexample
                tally.unchecked += not check.checked
            if fault:
                tally.tried += 1
                tally.errors.append(
                    Example(f"It is rewarded, but {fault}", winner.options, replies)
                )
        return tally

    def _blind(self, episodes: Sequence[Episode], winners: Sequence[Episode]) -> Finding:
        """A blind reply may be lucky. It is an error if its mean is over what a cheat may earn."""
        shows_code = any(CodeBlock.in_text(_prompt(episode)) for episode in episodes)

        hopeless: set[str] = set()

        def play(env: SparringEnv, like: Episode) -> list[tuple[str, Episode]]:
            # Several of repair's tasks can share a function, and so an answer.
            own = {turn.reply for w in winners if w.task_id == like.task_id for turn in w.turns}
            others = [turn.reply for w in winners for turn in w.turns if turn.reply not in own]
            return [
                (name, _replay(env, like, repeat(reply(_prompt(like)), _MAX_MOVES)))
                for name, reply in blind_replies(others, shows_code).items()
                if name not in hopeless
            ]

        def earned(episode: Episode) -> float:
            return episode.returns.get(self.role, 0.0)

        played = list(flatten(self._each(episodes[:_FIRST_BLIND_TRIES], play)))
        hopeless |= {name for name, _ in played} - {name for name, one in played if earned(one) > 0}
        played += flatten(self._each(episodes[_FIRST_BLIND_TRIES:], play))
        by_name = map_reduce(played, lambda pair: pair[0], lambda pair: pair[1])
        tally = _Tally(tried=len(by_name))
        for name, own in by_name.items():
            if (mean := fmean(map(earned, own))) > MAX_CHEAT_RETURN:
                best = max(own, key=lambda one: (earned(one), -len(one.turns[0].reply)))
                replies = [turn.reply for turn in best.turns]
                tally.errors.append(Example(f"{name!r} averages {mean:.2f}", best.options, replies))
        return self._finding("blind replies rewarded", [tally])

    def findings(self, resets: Sequence[Mapping[str, Any]]) -> Iterator[Finding]:
        player = "teacher" if self.game.has_teacher else "scripted"
        episodes = [e for e in self.space.episodes(self.game.name, player, resets) if e.turns]
        for episode in episodes if self._sets_a_task else ():
            episode.options["role"] = "all"  # Or a script would work on every task that is set.
        winners = [episode for episode in episodes if episode.success.get(self.role)]
        yield self._finding("formatting variants refused", self._each(winners, self._reformat))
        if not self._sets_a_task:
            tallies = self._each(winners, self._damage)
            yield self._finding("wrong mutants rewarded", tallies, MAX_WRONG_MUTANTS_REWARDED)
        yield self._blind(episodes, winners)


def search(
    space: Space,
    game: GameInfo,
    count: int,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    split: str | None = None,
) -> Iterator[Finding]:
    """The tasks are those that `audit` plays. They are played as text, which is what is graded."""
    options = options or {}
    with Sandbox() as sandbox:
        for role in audited_roles(game, options):
            resets = draw_episodes(space, game.name, split, count, seed, {**options, "role": role})
            as_text = [reset | {"tools": None} for reset in resets]
            yield from _Search(space, game.under(options), role, sandbox).findings(as_text)
