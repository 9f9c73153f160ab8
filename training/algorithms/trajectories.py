"""What a rollout hands to the loss: one role's tokens in one episode, and its reward."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sparring.client.policies.base import Reply, StopReason
from sparring.models import Episode


@dataclass(frozen=True, order=True)
class TokenSequence:
    """`mask` is True for each token that the model wrote, and so is trained on."""

    tokens: tuple[int, ...]
    mask: tuple[bool, ...]


def token_sequences(turns: Iterable[tuple[Sequence[int], Sequence[int]]]) -> list[TokenSequence]:
    """Joins each turn's prompt and reply to the turn before, if its prompt continues that one.

    It may not: a template can rewrite earlier turns, and a reply's text can be tokenised otherwise
    than it was sampled. The turn then starts a new sequence, so that the model is only ever trained
    on the very tokens that it read and wrote.
    """
    found: list[TokenSequence] = []
    for prompt, reply in turns:
        continues = found and tuple(prompt[: len(found[-1].tokens)]) == found[-1].tokens
        earlier = found.pop().mask if continues else ()
        mask = (*earlier, *[False] * (len(prompt) - len(earlier)), *[True] * len(reply))
        found.append(TokenSequence((*prompt, *reply), mask))
    return found


@dataclass(frozen=True)
class Trajectory:
    """`reward` is None for one that is left out: it was unscored, or the role never had a move."""

    replies: Sequence[Reply]
    reward: float | None
    episode: Episode | None = None

    @property
    def stop_reason(self) -> StopReason:
        """`length` if any of its replies used up its token budget."""
        return "length" if any(r.stop_reason == "length" for r in self.replies) else "stop"

    @property
    def length(self) -> int:
        return sum(len(reply.token_ids) for reply in self.replies)

    def is_win(self, role: str) -> bool:
        return bool(self.episode and self.episode.success.get(role))

    def sequences(self) -> list[TokenSequence]:
        """A reply with no tokens is the silence of a model whose context was full."""
        return token_sequences((r.prompt_ids, r.token_ids) for r in self.replies if r.token_ids)


# The trajectories that began with one reset, and are compared with each other.
Group = list[Trajectory]


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def rollout_metrics(groups: Sequence[Group], role: str) -> dict[str, Any]:
    """A figure is None for a step in which the role never had a move."""
    rewarded = [[t for t in group if t.reward is not None] for group in groups]
    rewards = [[t.reward for t in group if t.reward is not None] for group in groups]
    returns = [reward for group in rewards for reward in group]
    trajectories = [trajectory for group in rewarded for trajectory in group]
    replies = [
        reply for trajectory in trajectories for reply in trajectory.replies if reply.token_ids
    ]
    return {
        "mean_reward": _mean(returns),
        "min_reward": min(returns, default=None),
        "max_reward": max(returns, default=None),
        "success_rate": _mean(t.is_win(role) for t in trajectories if t.episode),
        "equal_reward_groups": fmean(len(set(group)) <= 1 for group in rewards),
        "group_rewards": [fmean(group) for group in rewards if group],
        "group_sizes": list(map(len, groups)),
        "unscored": sum(not t.episode.scored for group in groups for t in group if t.episode),
        # The sampled tokens' mean surprise is an unbiased estimate of the entropy for each token.
        "entropy": _mean(-log_prob for reply in replies for log_prob in reply.log_probs),
        "reply_tokens": _mean(len(reply.token_ids) for reply in replies),
        "cut_off_share": _mean(trajectory.stop_reason == "length" for trajectory in trajectories),
        "distinct_replies": fmean(
            len({tuple(reply.text for reply in t.replies) for t in group}) for group in rewarded
        ),
    }
