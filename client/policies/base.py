"""What the rollout loop asks of a policy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sparring.messages import MAX_REPLY_CHARS, ToolSchema, encodable
from sparring.models import Episode, Message, Tokens, Turn

StopReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Request:
    """`episode` is the episode so far. A model is given only `messages` and `tools`.

    `earlier` are this role's own replies in the episode, which `messages` hold only as text.
    """

    role: str
    messages: list[Message]
    max_tokens: int
    episode: Episode
    tools: list[ToolSchema] | None = None
    earlier: Sequence["Reply"] = ()


@dataclass(frozen=True)
class Reply:
    """A local model also gives the tokens that it read and sampled, stop token included.

    `stop_reason` is `length` for a reply that used up its token budget. Any tool calls are written
    in `text`: see `sparring.messages`. An endpoint gives its own count in `usage`, and in
    `provider_message` the JSON that it sent, which it may demand back on later turns.
    """

    text: str
    prompt_ids: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    stop_reason: StopReason = "stop"
    usage: Tokens | None = None
    provider_message: Message | None = None

    @property
    def move(self) -> str:
        """What is played. A reply over the server's limit is a wasted turn, as an empty one is."""
        return encodable(self.text) if len(self.text) <= MAX_REPLY_CHARS else ""

    @property
    def is_cut(self) -> bool:
        return self.stop_reason == "length" or len(self.text) > MAX_REPLY_CHARS

    @property
    def tokens(self) -> Tokens | None:
        own = Tokens(prompt=len(self.prompt_ids), completion=len(self.token_ids))
        return own if self.token_ids else self.usage

    def describe(self, turn: Turn) -> None:
        """Adds to its turn what the server cannot know."""
        turn.cut, turn.tokens = self.is_cut, self.tokens


@dataclass(frozen=True)
class Failure:
    """The policy could not reply. The episode is unscored: no move is made up.

    `context_full` says that the prompt did not fit the model's context. After an episode's first
    move that is the model's doing, and its loss.
    """

    reason: str
    status: int | None = None
    context_full: bool = False


class Policy(Protocol):
    """One that gains nothing from a batch has `parallel_calls`: how many it takes at once.

    Its episodes are then played each at its own pace, and `generate` is called from many threads.
    """

    def generate(self, requests: Sequence[Request]) -> Sequence[Reply | Failure]:
        """One answer for each request, in order. All of the requests are for one role."""


def parallel_episodes(policies: Iterable[Policy]) -> int:
    """How many episodes to play side by side, or 0 if some policy wants them in batches."""
    counts = [getattr(policy, "parallel_calls", 0) for policy in policies]
    return max(counts) if counts and all(counts) else 0
