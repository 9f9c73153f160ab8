"""What the rollout loop asks of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sparring.models import Episode, Message

StopReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Request:
    """`episode` is the episode so far. A model is given `messages` and nothing else."""

    role: str
    messages: list[Message]
    max_tokens: int
    episode: Episode


@dataclass(frozen=True)
class Reply:
    """A local model also gives the tokens that it read and sampled, stop token included.

    `stop_reason` is `length` for a reply that ran out of room.
    """

    text: str
    prompt_ids: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    stop_reason: StopReason = "stop"


@dataclass(frozen=True)
class Failure:
    """The policy could not reply. The episode is unscored: no move is made up."""

    reason: str
    status: int | None = None


class Policy(Protocol):
    def generate(self, requests: Sequence[Request]) -> Sequence[Reply | Failure]:
        """One answer for each request, in order. All of the requests are for one role."""
