"""All that a plug-in needs to import, and a base for a game whose tasks are a fixed list."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property

from sparring.messages import without_thinking
from sparring.server.code.replies import code_in
from sparring.server.code.submissions import Unparsable, submitted_program
from sparring.server.functions.task import digest
from sparring.server.games.core.base import (
    Game,
    Match,
    Options,
    Payments,
    Player,
    Recheck,
    Seat,
    TrainingHints,
    Unscored,
)
from sparring.server.games.core.catalog import Catalog, Task
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.core.tools import Tool, tool
from sparring.server.games.desk.definition import Call, Desk, Scenario, ToolError, Violation
from sparring.server.sandbox import Limits, Sandbox
from sparring.server.splits import split_for

__all__ = [
    "Call",
    "Catalog",
    "Desk",
    "Game",
    "Limits",
    "ListedGame",
    "Match",
    "Options",
    "Payments",
    "Player",
    "Recheck",
    "Sandbox",
    "Scenario",
    "Seat",
    "Task",
    "Tool",
    "ToolError",
    "TrainingHints",
    "Unparsable",
    "Unscored",
    "Violation",
    "code_in",
    "move_parts",
    "nonzero",
    "split_of",
    "submitted_program",
    "tool",
    "without_thinking",
]


def split_of(*memorable: object) -> str:
    """Give it what a model could memorise. Tasks that share that then share a split."""
    return split_for(digest(*memorable))


class ListedGame(Game[Options]):
    """A task's id and tags must hold all of its content, or else `task_hash` must be overridden."""

    options_type = Options

    @abstractmethod
    def tasks(self) -> Iterable[Task]: ...

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.tasks())

    def task_hash(self, task: Task) -> str:
        return digest(self.name, task.task_id, dict(task.tags))
