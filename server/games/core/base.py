"""The interface that a game implements. Everything else in Sparring is the same for all games."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from sparring.errors import UsageError
from sparring.server.functions.bank import Refresh
from sparring.server.games.core.catalog import Catalog, Task
from sparring.server.games.core.tools import Tool, reply
from sparring.server.sandbox import Sandbox
from sparring.server.splits import Split

Message = dict[str, str]
# Role to the named parts of what it earned.
Payments = dict[str, dict[str, float]]
Level = Literal["starter", "easy", "medium", "hard"]
TrainingMode = Literal["one-step", "multi-turn"]


class Unscored(Exception):
    """A fault of ours, not of the player. The episode ends, and counts for nothing."""


class TaskMismatch(UsageError):
    """This task cannot be played with these options, though another might."""


class Options(BaseModel):
    """The reset options of every game. A game's subclass adds its own."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    task_id: str | None = Field(None, description="The task to play")
    split: Split | None = Field(None, description="Where to take a task from; train by default")
    index: int | None = Field(None, ge=0, description="The task's position in the split")
    difficulty: Level | None = None
    seed: int = Field(
        0, ge=0, lt=2**63, description="0 by default if a task is named, and otherwise random"
    )
    max_turns: int = Field(3, ge=1, le=20, description="The moves that a role may make")
    role: str | None = Field(None, description='The role to play, or "all"')
    task_hash: str | None = Field(None, description="Refuse the reset if the task has changed")
    tools: bool = Field(False, description="Offer the moves as tools, and take calls")
    blind: bool | None = Field(
        None,
        description="Until the end, true shows the prompt alone, and false even what gives the "
        "answer away",
    )


OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True)
class Seat:
    """All that a player other than the teacher is given: what a model in its place would see."""

    messages: list[Message]
    view: dict[str, Any]
    turn: int
    rng: Random
    match: "Match | None" = None


@dataclass(frozen=True)
class Player:
    """`lucky` marks a cheat that is a blind guess, and so may sometimes succeed.

    An `informed` cheat is also given the match, so that it is as strong as its kind can be.
    """

    reply: Callable[[Seat], str]
    cheat: bool = False
    lucky: bool = False
    informed: bool = False


@dataclass(frozen=True)
class Recheck:
    """What far more tests than grading runs make of a program. None means that all pass."""

    counterexample: str | None


@dataclass
class Match(ABC):
    """One episode. It must be a pure function of its options and the replies that it is given.

    `artifacts` are texts that it leaves behind, such as a patch. A stored episode keeps them.
    """

    role: str | None = None
    outcome: str | None = None
    success: dict[str, bool] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    transcripts: dict[str, list[Message]] = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)

    def ask(self, role: str, text: str, instructions: str | None = None) -> None:
        """Give the move to `role`, and add one user message to its prompt."""
        opening = [{"role": "system", "content": instructions}] if instructions else []
        self.transcripts.setdefault(role, opening).append({"role": "user", "content": text})
        self.role = role

    def finish(self, outcome: str) -> None:
        self.role, self.outcome = None, outcome

    def count(self, metric: str) -> None:
        self.metrics[metric] = self.metrics.get(metric, 0) + 1

    def moves_made(self, role: str) -> int:
        return sum(message["role"] == "assistant" for message in self.transcripts.get(role, ()))

    def play(self, reply: str) -> Payments:
        assert self.role is not None
        self.transcripts[self.role].append({"role": "assistant", "content": reply})
        return self.respond(reply)

    @abstractmethod
    def respond(self, reply: str) -> Payments:
        """Judge the acting role's reply, then call `ask` or `finish`.

        Count `ROLE/unparsable` and `ROLE/syntax_errors` where they apply: evaluation reports them.
        """

    @abstractmethod
    def view(self, role: str) -> dict[str, Any]:
        """The facts in that role's prompt, as JSON data."""

    def secret_view(self, role: str) -> dict[str, Any]:
        """Facts that the prompt keeps from the role. Only `blind=false` adds them to its view."""
        return {}

    def teach(self, rng: Random) -> str:
        """The teacher's reply for the acting role. It may read the answer.

        A game whose answers nobody knows leaves this out, and is trained on reward alone.
        """
        raise UsageError("this game has no teacher")

    def offers(self, role: str, tool: str) -> bool:
        """Whether this one of the role's tools is of use under the episode's options."""
        return True

    def recheck(self) -> Recheck | None:
        """Test the last answer about 100 times as hard as grading did, if the game can.

        `sparring audit --search` asks this of each damaged answer that was still rewarded.
        """
        return None


@dataclass(frozen=True)
class SetsTask:
    """Declares that `role`'s reply, passed as the reset option `option`, is `for_role`'s task.

    If a reply is only a part of the task, leave the whole in the match's `artifacts[option]`.
    """

    role: str
    for_role: str
    option: str


@dataclass(frozen=True)
class MarkedTurn:
    """Reports put `label` on one turn. `turn` and `passed` name the metrics: which, and how."""

    label: str
    turn: str
    passed: str


@dataclass(frozen=True)
class TrainingHints:
    """What the trainer is told of a game, so that it need know no level, tag or metric by name.

    `group_sizes` gives GRPO's group for each level, and `short_levels` those with short replies.
    `careful_prompt` is the baseline that prompt tuning is compared with.
    """

    group_sizes: dict[str, int] = field(
        default_factory=lambda: {"easy": 8, "medium": 16, "hard": 24}
    )
    short_levels: tuple[str, ...] = ("starter", "easy")
    report_tags: tuple[str, ...] = ()
    report_metrics: tuple[str, ...] = ()
    careful_prompt: str | None = None
    marked_turn: MarkedTurn | None = None


class TaskSource(Protocol):
    def refresh(self) -> Refresh:
        """Read the operator's sources again. Episodes in play must not notice."""


class Game(ABC, Generic[OptionsT]):
    """`reply_tokens` has an entry for each role, in playing order: the token budget of its reply.

    `training_modes` gives the reset options for each way to train on it, the default first.
    `presets` gives the training settings that suit it, by `PRESET`, `PRESET/MODE` or `PRESET/ROLE`.
    Raise `rules_version` whenever some reply would earn another reward.
    `harmless_fields` names those of `task_id`, the tags and the metrics that tell a player nothing
    beyond its prompt. An observation shows the others only once the episode has ended.
    Set `replies_in_json` if a move may be a JSON object: some clients send that as the action.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    reply_tokens: ClassVar[Mapping[str, int]]
    default_role: ClassVar[str]
    rules_version: ClassVar[int] = 1
    replies_in_json: ClassVar[bool] = False
    harmless_fields: ClassVar[frozenset[str]] = frozenset({"difficulty"})
    unpaid_roles: ClassVar[tuple[str, ...]] = ()
    sets_task: ClassVar[SetsTask | None] = None
    training_modes: ClassVar[Mapping[TrainingMode, Mapping[str, object]]] = {
        "one-step": {"max_turns": 1},
        "multi-turn": {"max_turns": 3},
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    training: ClassVar[TrainingHints] = TrainingHints()
    options_type: type[OptionsT]
    task_source: TaskSource | None = None

    @classmethod
    def create(cls, sandbox: Sandbox) -> Self:
        """How the server makes a plug-in's game. Override it to keep the sandbox."""
        return cls()

    @property
    def roles(self) -> list[str]:
        return list(self.reply_tokens)

    @property
    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def task_hash(self, task: Task) -> str:
        """Changes whenever the task's content does."""

    @abstractmethod
    def start(self, task: Task, options: OptionsT) -> Match:
        """`options.role` is set. The roles that it leaves out are played by `scripted`."""

    def tools_for(self, role: str) -> Sequence[Tool]:
        """The role's moves as tools. By default there is one, which takes the whole reply."""
        return [reply]

    @property
    def with_tools(self) -> "Game[Any]":
        """What `tools=true` plays, for a game that has other tasks and rules then."""
        return self

    def task_named(self, task_id: str) -> Task:
        return self.catalog[task_id]

    def unplayable(self) -> Mapping[str, str]:
        """Tasks that its source offers and that this game leaves out, each with the reason."""
        return {}

    def sample_inputs(self, task: Task, count: int, seed: int) -> list[str]:
        raise UsageError(f"{self.name} has no inputs to sample")

    @abstractmethod
    def players(self, role: str) -> Mapping[str, Player]:
        """`scripted`, `random` and the game's own cheats. The common cheats are added to them."""
