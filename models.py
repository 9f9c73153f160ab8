"""What crosses the wire."""

from collections.abc import Mapping
from operator import not_
from typing import Any

from openenv.core.env_server import types as openenv
from pydantic import BaseModel, ConfigDict, Field, model_validator

from sparring.credentials import redacted
from sparring.messages import ToolCall, ToolSchema, assistant_message, inert, written

EPISODE_FORMAT_VERSION = 1
# Only an episode with tools has it, so older releases still read all the others.
TOOLS_EPISODE_FORMAT_VERSION = 2
# The same holds for one with artifacts.
ARTIFACTS_EPISODE_FORMAT_VERSION = 3
UNSCORED = "unscored"
MAX_HASHED_TASKS = 100
# For the server's token, where a private Space needs Authorization for the Hub's.
TOKEN_HEADER = "x-sparring-token"
# The codes of a websocket's errors that are not simply the client's mistake.
INTERNAL_ERROR, NEEDS_ANSWER_KEY = "INTERNAL_ERROR", "NEEDS_ANSWER_KEY"

Message = dict[str, Any]
Breakdown = dict[str, dict[str, float]]


class Action(openenv.Action):
    # Some clients take the title `Action` to mean that the environment speaks only MCP.
    model_config = ConfigDict(title="SparringAction")

    message: str = Field(description="The model's raw reply")
    tool_calls: list[Any] | None = Field(
        default=None,
        exclude_if=not_,
        description="With the option `tools`: calls, in OpenAI's form. `message` may be left out",
    )

    @model_validator(mode="before")
    @classmethod
    def _calls_need_no_message(cls, given: Any) -> Any:
        if isinstance(given, dict) and "tool_calls" in given and given.get("message") is None:
            return given | {"message": ""}
        return given

    @property
    def reply(self) -> str:
        """The whole move as text, with its calls written in it."""
        return written(self.message, self.tool_calls or ())


class Observation(openenv.Observation):
    # A client keeps working when a later server adds a field.
    model_config = ConfigDict(extra="ignore")

    reward: float | None = Field(None, description="What the role that just moved earned")
    task_id: str
    tags: dict[str, str]
    turn: int = Field(description="The moves that this role has made")
    max_turns: int
    options: dict[str, Any] = Field(description="A reset with these gives this episode again")
    role: str | None = Field(description="Who acts next; null when done")
    messages: list[Message] = Field(description="The whole chat prompt for that role")
    rewards: dict[str, float] = Field(description="Every role that was rewarded on this step")
    breakdown: Breakdown = Field(description="The named parts of each reward")
    metrics: dict[str, float] = Field(description="Measurements that are not rewards")
    view: dict[str, Any] = Field(description="The facts that this role can see, for display")
    success: dict[str, bool] | None = Field(description="Null until done; empty if unscored")
    outcome: str | None
    rules_version: int = Field(default=1, description="The version of the game's rules")
    tools: list[ToolSchema] | None = Field(
        default=None, exclude_if=not_, description="With the option `tools`: that role's tools"
    )
    artifacts: dict[str, str] = Field(
        default={}, exclude_if=not_, description="What the episode left behind, such as a patch"
    )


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
    roles: list[str] = Field(default=[], exclude_if=not_, description="If not all can play it")
    added_in: int = Field(
        default=1,
        exclude_if=lambda version: version == 1,
        description="The version of the built-in tasks that brought it",
    )


class CatalogPage(BaseModel):
    total: int
    tasks: list[TaskInfo]


class SetsTask(BaseModel):
    """`role`'s reply, passed as the reset option `option`, is a task for `for_role`.

    Where the reply is only a part of the task, the episode's artifact named `option` is the whole.
    """

    role: str
    for_role: str
    option: str


class MarkedTurn(BaseModel):
    label: str
    turn: str = Field(description="The metric that gives the number of the turn")
    passed: str = Field(description="The metric that says whether the turn went well")


class TrainingHints(BaseModel):
    group_sizes: dict[str, int] = Field(default={}, description="GRPO's group, for each level")
    short_levels: list[str] = Field(default=[], description="The levels whose replies are short")
    report_tags: list[str] = Field(default=[], description="Reports break scores down by these")
    report_metrics: list[str] = []
    careful_prompt: str | None = Field(default=None, description="Prompt tuning's baseline")
    marked_turn: MarkedTurn | None = None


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
    reply_tokens: dict[str, int] = Field(description="The token budget of each role's reply")
    sets_task: SetsTask | None
    unpaid_roles: list[str] = Field(
        default=[], description="Roles that are never rewarded or trained"
    )
    training_modes: dict[str, dict[str, Any]] = Field(
        default={"one-step": {"max_turns": 1}, "multi-turn": {"max_turns": 3}},
        description="The reset options for each way to train, the default first",
    )
    presets: dict[str, dict[str, Any]] = Field(
        default={}, description="Changes to training presets, by PRESET, PRESET/MODE or PRESET/ROLE"
    )
    rules_version: int = Field(default=1, description="Rises when some reply's reward changes")
    tool_rules_revision: int = Field(default=0, description="Added to it under `tools=true`")
    levels: list[str] = Field(default=[], description="Its tasks' difficulties, easiest first")
    own_sources: list[str] = Field(default=[], description="The sources that the operator brought")
    training: TrainingHints = TrainingHints()
    is_desk: bool = Field(default=False, exclude_if=not_, description="Graded on its records")
    with_tools: "GameInfo | None" = Field(
        default=None, exclude_if=not_, description="The game under `tools=true`, if it differs"
    )

    def under(self, options: Mapping[str, Any]) -> "GameInfo":
        """The game as these reset options play it."""
        if not options.get("tools"):
            return self
        game = self.with_tools or self
        version = game.rules_version + game.tool_rules_revision
        return game.model_copy(update={"rules_version": version, "tool_rules_revision": 0})

    @property
    def has_teacher(self) -> bool:
        return "teacher" in self.players

    @property
    def paid_roles(self) -> list[str]:
        return [role for role in self.roles if role not in self.unpaid_roles]


class AdapterInfo(BaseModel):
    """A shipped adapter. `sparring eval` with `options`, `episodes` and seed 0 gives its score."""

    format_version: int = 1
    game: str
    role: str
    model: str = Field(description="The base model's id")
    success_rate: float = Field(description="On the test split, with greedy decoding")
    ci95: tuple[float, float]
    episodes: int
    options: dict[str, Any] = Field(description="The reset options that it was scored under")
    rules_version: int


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


class McpEpisode(BaseModel):
    """One episode's own MCP address, and where its result is read. Both follow the server's URL."""

    mcp_path: str = Field(description="For the agent. It needs no token, so keep it secret")
    result_path: str


class Tokens(BaseModel):
    prompt: int = 0
    completion: int = 0


class Turn(BaseModel):
    """`cut` says that the model ran out of tokens, or wrote more than a reply may hold.

    With tools, `reply` is still the whole move, and `tool_calls` are the calls written in it.
    """

    role: str
    messages: list[Message]
    reply: str
    rewards: dict[str, float]
    breakdown: Breakdown
    cut: bool = Field(default=False, exclude_if=not_)
    tokens: Tokens | None = Field(default=None, exclude_if=not_)
    tools: list[ToolSchema] | None = Field(default=None, exclude_if=not_)
    tool_calls: list[ToolCall] | None = Field(default=None, exclude_if=not_)

    @property
    def answer(self) -> Message:
        """The reply, as the message that follows `messages`."""
        if self.tools:
            return assistant_message(self.reply, self.messages)
        return {"role": "assistant", "content": self.reply}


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
    artifacts: dict[str, str] = Field(default={}, exclude_if=not_)

    @classmethod
    def begin(cls, game: str, first: Observation) -> "Episode":
        return cls(
            format_version=TOOLS_EPISODE_FORMAT_VERSION if first.tools else EPISODE_FORMAT_VERSION,
            game=game,
            task_id=first.task_id,
            tags=first.tags,
            options=first.options,
            rules_version=first.rules_version,
        )

    def record(self, before: Observation, reply: str, after: Observation) -> None:
        role = str(before.role)
        turn = Turn(
            role=role,
            messages=before.messages,
            reply=reply,
            rewards=after.rewards,
            breakdown=after.breakdown,
            tools=before.tools,
        )
        turn.tool_calls = turn.answer.get("tool_calls")
        self.turns.append(turn)
        if after.done:  # Until now, the task may have gone by an alias.
            self.task_id, self.options = after.task_id, after.options
        for earner, reward in {role: 0.0, **after.rewards}.items():
            self.returns[earner] = self.returns.get(earner, 0.0) + reward
        self.tags, self.metrics = after.tags, after.metrics
        self.success, self.outcome = after.success or {}, after.outcome
        if after.artifacts:
            self.artifacts, self.format_version = after.artifacts, ARTIFACTS_EPISODE_FORMAT_VERSION
        if after.outcome == UNSCORED:
            self.abandon("the server could not grade this episode")

    def task_set(self, link: SetsTask) -> str | None:
        """The value of `link.option` that poses the task which was set here, if any was."""
        replies = [turn.reply for turn in self.turns if turn.role == link.role]
        return self.artifacts.get(link.option, replies[-1]) if replies else None

    def abandon(self, error: str) -> None:
        self.outcome, self.error = UNSCORED, inert(redacted(error))
        self.returns, self.success = {}, {}

    @property
    def key(self) -> tuple[str, int, int]:
        """Names it within an evaluation, and pairs it with its like in another."""
        return self.task_id, self.options.get("seed", 0), self.sample

    @property
    def scored(self) -> bool:
        return self.outcome != UNSCORED
