"""A game as the `environment_factory` of TRL's GRPOTrainer."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from inspect import Parameter, Signature
from typing import Any, ClassVar, Literal

from sparring.client.env import SparringEnv
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.errors import SparringError, UsageError
from sparring.messages import ToolSchema, since_last_move, tool_call
from sparring.models import Action, Observation

_ROW_OPTIONS = ("task_id", "seed", "index", "split")
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict}
_log = logging.getLogger(__name__)


class ToolEnvironment:
    """One rollout at a time. TRL offers the model each public method but `reset` and `get_reward`.

    `environment_factory` makes a subclass that has a method for each of the role's tools.
    """

    _space: ClassVar[Space]
    _game: ClassVar[str]
    _options: ClassVar[Mapping[str, Any]]

    def __init__(self) -> None:
        self._connection = ExitStack()
        self._env: SparringEnv | None = None
        self._seen: Observation | None = None  # None once the episode cannot be scored.
        self._return = 0.0

    @classmethod
    def dataset(cls, rows: int = 1_000, split: str = "train", seed: int = 0) -> Any:
        """Each row names one episode, so the rollouts of a group share their task."""
        from datasets import Dataset

        resets = draw_episodes(cls._space, cls._game, split, rows, seed, cls._options)
        prompt = [{"role": "user", "content": ""}]
        return Dataset.from_list(
            [{"prompt": prompt, "task_id": one["task_id"], "seed": one["seed"]} for one in resets]
        )

    def reset(self, **row: Any) -> str:
        """Returns the task, which TRL appends to the row's prompt."""
        chosen = {name: row[name] for name in _ROW_OPTIONS if row.get(name) is not None}
        if not chosen.keys() - {"split"}:
            raise UsageError(
                "each row needs a task_id, a seed or an index, or a group's rollouts would play "
                "different tasks: pass train_dataset=factory.dataset()"
            )
        self._connection.close()
        self._env, self._seen, self._return = self._space.env(self._game), None, 0.0
        try:
            self._connection.enter_context(self._env)
            self._seen = self._env.reset(**{**self._options, **chosen}).observation
        except UsageError:
            raise
        except SparringError as error:
            return self._lose(error)
        return since_last_move(self._seen.messages)

    def _lose(self, error: SparringError) -> str:
        _log.warning("A rollout is left out of training: %s", error)
        self._seen = None
        return "The connection is lost."

    def _play(self, action: Action) -> str:
        if not (self._env and self._seen) or self._seen.done:
            return "The episode has ended."
        try:
            seen = self._env.step(action).observation
        except UsageError:  # A call that is over the size limit is the model's doing.
            return self._play(Action(message=""))
        except SparringError as error:
            return self._lose(error)
        self._seen = None if seen.reward is None else seen
        self._return += seen.reward or 0.0
        return since_last_move(seen.messages)

    def get_reward(self) -> float | None:
        """None, which TRL leaves out, if the server or the connection failed.

        A model that stops early is silent for its remaining moves, so stopping dodges no penalty.
        """
        while self._seen and not self._seen.done:
            self._play(Action(message=""))
        self._connection.close()
        return self._return if self._seen else None


def _annotation(schema: Mapping[str, Any]) -> Any:
    if values := schema.get("enum") or [schema[key] for key in schema.keys() & {"const"}]:
        return Literal[tuple(values)]
    if schema.get("type") == "array":
        return list.__class_getitem__(_annotation(schema.get("items", {})))
    return _TYPES.get(schema.get("type", ""), Any)


def _method(tool: ToolSchema) -> Callable[..., str]:
    """TRL reads a tool's schema from a signature and a docstring. The server checks the call."""
    name, parameters = tool["function"]["name"], tool["function"]["parameters"]
    fields = parameters["properties"]

    def method(self: ToolEnvironment, /, **arguments: Any) -> str:
        return self._play(Action(message="", tool_calls=[tool_call(name, arguments)]))

    listed = [
        Parameter(
            key,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if key in parameters.get("required", ()) else None,
            annotation=_annotation(field),
        )
        for key, field in fields.items()
    ]
    notes = [f"    {key}: {field.get('description', key)}" for key, field in fields.items()]
    method.__name__ = name
    section = ["Args:", *notes] if notes else []
    method.__doc__ = "\n".join([tool["function"]["description"], "", *section])
    method.__annotations__ = {one.name: one.annotation for one in listed}
    vars(method)["__signature__"] = Signature(
        [Parameter("self", Parameter.POSITIONAL_ONLY), *listed]
    )
    return method


def environment_factory(server: str | Space, game: str, **options: Any) -> type[ToolEnvironment]:
    """`options` are reset options, such as `role` and `difficulty`. The model plays one role."""
    space = Space(server) if isinstance(server, str) else server
    options = {**options, "tools": True}
    if options.get("role") == "all":
        raise UsageError("TRL trains one role: name it, and the server plays the others")
    (first,) = draw_episodes(space, game, "train", 1, options=options)
    with space.env(game) as env:
        tools = env.reset(**first).observation.tools or []
    methods = {tool["function"]["name"]: _method(tool) for tool in tools}
    settings = {"_space": space, "_game": game, "_options": options}
    return type(game.title(), (ToolEnvironment,), methods | settings)
