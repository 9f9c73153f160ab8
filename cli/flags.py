"""The flags that several commands share, and how their values are read."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sparring.credentials import redacted
from sparring.errors import UsageError

if TYPE_CHECKING:
    from sparring.client.policies.specs import PolicySpec
    from sparring.models import GameInfo


class Precision(StrEnum):
    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


class Level(StrEnum):
    starter = "starter"
    easy = "easy"
    medium = "medium"
    hard = "hard"


class Split(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


Game = Annotated[str, Argument(help="The game, such as debug.")]
EnvUrl = Annotated[
    str | None,
    Option(metavar="URL", help="The Space's bare URL. Without it, a local server starts."),
]
Wait = Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait for the server.")]
Tasks = Annotated[
    list[str] | None,
    Option(
        metavar="SOURCE",
        help="builtin, a file, a folder, a pack or hf://datasets/OWNER/NAME. Repeatable.",
    ),
]
Role = Annotated[str | None, Option(help="The role to play, or all. The game has a default.")]
Difficulty = Annotated[Level | None, Option(help="Only tasks of this difficulty.")]
Seed = Annotated[int, Option(min=0, help="Chooses the tasks and their episodes.")]
ResetOptions = Annotated[
    list[str] | None, Option("--option", metavar="KEY=VALUE", help="A reset option. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Policies = Annotated[
    list[str] | None,
    Option(
        metavar="[ROLE=]P",
        help="scripted, random, teacher, hf:MODEL, openai:MODEL or openai-responses:MODEL.",
    ),
]
Adapters = Annotated[
    list[str] | None, Option(metavar="[ROLE=]PATH", help="A LoRA adapter for an hf: policy.")
]
Temperatures = Annotated[
    list[str] | None, Option(metavar="[ROLE=]T", help="0, greedy, by default.")
]
MaxTokens = Annotated[int | None, Option(min=1, help="The longest reply that a model may write.")]
ReportTo = Annotated[
    list[str] | None, Option(metavar="NAME", help="wandb, trackio or tensorboard. Repeatable.")
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The endpoint of an openai: policy.")]
Model = Annotated[str | None, Option(help="Another model, from the Hub or a folder.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
MaxLength = Annotated[int | None, Option(min=2, help="Where a row is cut. 2048 tokens by default.")]
FourBit = Annotated[bool, Option("--load-in-4bit", help="Quantise the model with bitsandbytes.")]
Dtype = Annotated[
    Precision | None, Option(help="The precision of the base model. By default, the fastest.")
]
Thinking = Annotated[
    bool, Option("--thinking", help="Let a reasoning model think, for up to 2,048 tokens.")
]
Resume = Annotated[
    bool, Option("--resume", help="Go on with the run in the folder, if it has one.")
]
ResumeOutput = Annotated[
    bool, Option("--resume", help="Go on with the run that has this -o, if there is one.")
]
Concurrency = Annotated[
    int | None,
    Option(min=1, max=1024, help="At once: 16 for an endpoint, 64 for a local model, 4 agents."),
]
Timeout = Annotated[
    float | None,
    Option(
        min=0.1, metavar="SECONDS", help="For an endpoint's call (300), or an agent's run (900)."
    ),
]
RequestFields = Annotated[
    list[str] | None,
    Option(
        "--request-field",
        metavar="KEY=JSON",
        help="Add a field to each call of an endpoint, or leave one out with null. Repeatable.",
    ),
]
Force = Annotated[bool, Option("--force", help="Replace what is already there.")]
Private = Annotated[bool, Option("--private", help="Create the repository as a private one.")]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def key_values(pairs: Sequence[str] | None, flag: str) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            # Only its start is shown, since the rest may be a key.
            start = re.split(r"(?<=[\w\"'])[:\s]", redacted(pair))[0]
            raise UsageError(f"{flag} takes KEY=VALUE, and {start!r} has no =")
    return dict(pair.split("=", 1) for pair in pairs or ())


def _typed(text: str, schema: dict[str, Any]) -> Any:
    """The value as JSON, unless the option takes text. The server judges what is neither."""
    if any(kind.get("type") == "string" for kind in schema.get("anyOf", [schema])):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def reset_options(
    game: "GameInfo", pairs: Sequence[str] | None, role: str | None, difficulty: Level | None
) -> dict[str, Any]:
    options = {}
    for name, text in key_values(pairs, "--option").items():
        if name not in game.options:
            raise UsageError(
                f"unknown option {name!r}: {game.name} takes {', '.join(game.options)}"
            )
        options[name] = _typed(text, game.options[name])
    if difficulty:
        options["difficulty"] = difficulty.value
    if role:
        options["role"] = role
    if options.get("role") not in (None, "all", *game.roles):
        raise UsageError(f"unknown role {options['role']!r}: use {', '.join(game.roles)} or all")
    return options


def roles_in_play(game: "GameInfo", options: dict[str, Any]) -> list[str]:
    role = options.get("role", game.default_role)
    return game.roles if role == "all" else [role]


def _per_role(values: Sequence[str] | None, roles: list[str], flag: str) -> dict[str, str]:
    """Each role's value. `ROLE=VALUE` sets one role, and a bare value sets all the others."""
    shared, own = {}, {}
    for text in values or ():
        role, equals, value = text.partition("=")
        if not (equals and role.isidentifier()):
            shared = dict.fromkeys(roles, text)
        elif role in roles:
            own[role] = value
        else:
            raise UsageError(f"{flag} names {role!r}, but the roles in play are {', '.join(roles)}")
    return shared | own


def _temperature(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise UsageError(f"--temperature takes a number that is 0 or more, not {text!r}")


def endpoint_settings(
    concurrency: int | None, timeout: float | None, request_fields: Sequence[str] | None
) -> dict[str, Any]:
    fields = key_values(request_fields, "--request-field")
    if reserved := fields.keys() & {"model", "messages", "input", "stream", "n"}:
        name = min(reserved)
        raise UsageError(f"--request-field cannot set {name!r}, which Sparring sets itself")
    typed = {name: _typed(text, {}) for name, text in fields.items()}
    return {"concurrency": concurrency, "timeout": timeout, "request_fields": typed}


def policy_specs(
    roles: list[str],
    policies: Sequence[str] | None,
    adapters: Sequence[str] | None,
    temperatures: Sequence[str] | None,
    max_tokens: int | None,
    thinking: bool = False,
    dtype: Precision | None = None,
    **endpoint: Any,
) -> "dict[str, PolicySpec]":
    from sparring.client.policies.specs import PolicySpec

    adapter = _per_role(adapters, roles, "--adapter")
    temperature = _per_role(temperatures, roles, "--temperature")
    return {
        role: PolicySpec(
            policy,
            adapter.get(role),
            _temperature(temperature.get(role, "0")),
            max_tokens,
            thinking,
            str(dtype or "auto"),
            **endpoint,
        )
        for role, policy in _per_role(policies, roles, "--policy").items()
    }
