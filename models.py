"""What crosses the wire."""

from operator import not_
from typing import Any

from openenv.core.env_server import types as openenv
from pydantic import BaseModel, ConfigDict, Field

from sparring.text import inert

EPISODE_FORMAT_VERSION = 1
UNSCORED = "unscored"
MAX_HASHED_TASKS = 100
# For the server's token, where a private Space needs Authorization for the Hub's.
TOKEN_HEADER = "x-sparring-token"

Message = dict[str, str]
Breakdown = dict[str, dict[str, float]]


class Action(openenv.Action):
    message: str = Field(description="The model's raw reply")


class Observation(openenv.Observation):
    # A client keeps working when a later server adds a field.
    model_config = ConfigDict(extra="ignore")

    reward: float | None = Field(None, description="What the role that just moved earned")
    task_id: str
    tags: dict[str, str]
    turn: int = Field(description="The moves that this seat has made")
    max_turns: int
    options: dict[str, Any] = Field(description="A reset with these gives this episode again")
    role: str | None = Field(description="Who acts next; null when done")
    messages: list[Message] = Field(description="The whole chat prompt for that role")
    rewards: dict[str, float] = Field(description="Every role that was paid on this step")
    breakdown: Breakdown = Field(description="The named parts of each reward")
    metrics: dict[str, float] = Field(description="Measurements that are not rewards")
    view: dict[str, Any] = Field(description="The facts that this seat can see, for display")
    success: dict[str, bool] | None = Field(description="Null until done; empty if unscored")
    outcome: str | None
    rules_version: int = Field(default=1, description="The version of the game's rules")


class State(openenv.State):
    game: str | None = None
    task_id: str | None = None
    done: bool = False


class TaskInfo(BaseModel):
    task_id: str
    split: str
    difficulty: str
    source: str
    tags: dict[str, str]


class CatalogPage(BaseModel):
    total: int
    tasks: list[TaskInfo]


class SetsTask(BaseModel):
    """`role`'s reply, passed as the reset option `option`, is a task for `for_role`."""

    role: str
    for_role: str
    option: str


class GameInfo(BaseModel):
    name: str
    description: str
    roles: list[str]
    default_role: str
    tasks: dict[str, int] = Field(description="The number of tasks in each split")
    options: dict[str, Any] = Field(description="The JSON schema of each reset option")
    players: list[str]
    cheats: dict[str, list[str]] = Field(description="Each role's cheats")
    lucky_cheats: dict[str, list[str]] = Field(description="Blind guesses, which may succeed")
    reply_tokens: dict[str, int] = Field(description="Room enough for each role's reply")
    sets_task: SetsTask | None
    unpaid_roles: list[str] = Field(default=[], description="Seats that are never paid or trained")
    training_modes: dict[str, dict[str, Any]] = Field(
        default={"one-step": {"max_turns": 1}, "multi-turn": {"max_turns": 3}},
        description="The reset options for each way to train, the default first",
    )
    presets: dict[str, dict[str, Any]] = Field(
        default={}, description="Changes to training presets, by PRESET, PRESET/MODE or PRESET/ROLE"
    )
    rules_version: int = Field(default=1, description="Rises when some reply's reward changes")

    @property
    def has_teacher(self) -> bool:
        return "teacher" in self.players

    @property
    def paid_roles(self) -> list[str]:
        return [role for role in self.roles if role not in self.unpaid_roles]


class SkippedTask(BaseModel):
    task_id: str
    reason: str


class RefreshReport(BaseModel):
    """What reading the operator's task sources again has changed."""

    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    skipped: list[SkippedTask] = []
    stale: dict[str, str] = Field(default={}, description="Sources that could not be read, and why")
    tasks: dict[str, dict[str, int]] = Field(
        default={}, description="Each game's tasks in each split"
    )


class RecheckReport(BaseModel):
    """What far more tests than grading runs make of an episode's last answer."""

    checked: bool = Field(description="False if the game has no such tests for it")
    counterexample: str | None = None


class Tokens(BaseModel):
    prompt: int = 0
    completion: int = 0


class Turn(BaseModel):
    """`cut` says that the model ran out of room, or wrote more than a reply may hold."""

    role: str
    messages: list[Message]
    reply: str
    rewards: dict[str, float]
    breakdown: Breakdown
    cut: bool = Field(default=False, exclude_if=not_)
    tokens: Tokens | None = Field(default=None, exclude_if=not_)


class Episode(BaseModel):
    """One line of an episodes file. `error` says why, where the outcome is `unscored`.

    `sample` tells apart the episodes of an evaluation that began with the same reset.
    """

    format_version: int = EPISODE_FORMAT_VERSION
    game: str
    task_id: str
    tags: dict[str, str] = {}
    options: dict[str, Any]
    turns: list[Turn] = []
    returns: dict[str, float] = {}
    success: dict[str, bool] = {}
    outcome: str | None = None
    metrics: dict[str, float] = {}
    error: str | None = None
    rules_version: int = 1
    sample: int = Field(default=0, exclude_if=not_)

    @classmethod
    def begin(cls, game: str, first: Observation) -> "Episode":
        return cls(
            game=game,
            task_id=first.task_id,
            tags=first.tags,
            options=first.options,
            rules_version=first.rules_version,
        )

    def record(self, before: Observation, reply: str, after: Observation) -> None:
        role = str(before.role)
        self.turns.append(
            Turn(
                role=role,
                messages=before.messages,
                reply=reply,
                rewards=after.rewards,
                breakdown=after.breakdown,
            )
        )
        for paid, reward in {role: 0.0, **after.rewards}.items():
            self.returns[paid] = self.returns.get(paid, 0.0) + reward
        self.tags, self.metrics = after.tags, after.metrics
        self.success, self.outcome = after.success or {}, after.outcome
        if after.outcome == UNSCORED:
            self.abandon("the server could not grade this episode")

    def abandon(self, error: str) -> None:
        self.outcome, self.error, self.returns, self.success = UNSCORED, inert(error), {}, {}

    @property
    def key(self) -> tuple[str, int, int]:
        """Names it within an evaluation, and pairs it with its like in another."""
        return self.task_id, self.options.get("seed", 0), self.sample

    @property
    def scored(self) -> bool:
        return self.outcome != UNSCORED
