"""The level below `easy`: functions of one operation and one constant."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import ascii_lowercase

from sparring.server.functions.behaviour import fingerprint
from sparring.server.functions.contracts.inference import with_contract
from sparring.server.functions.inputs.cases import hidden_cases
from sparring.server.functions.task import Arguments, Case, Draft, Function
from sparring.server.functions.vet import prepare
from sparring.server.games.core.catalog import Task
from sparring.server.sandbox import Sandbox
from sparring.server.splits import split_for

STARTER, SOURCE = "starter", "builtin:starter"
# Each task's split, stored so that start-up runs no function. `split_by_behaviour` gives it.
SPLITS_PATH = Path(__file__).with_name("starter_splits.json")

_LETTERS = list(map(repr, ascii_lowercase))
_DOMAINS = {"int": "numbers", "str": "strings", "list[int]": "lists"}
# The parameter's type, the expression, and the values of its constant.
_FAMILIES: dict[str, tuple[str, str, range | list[str]]] = {
    "plus": ("int", "a + {}", range(1, 41)),
    "minus": ("int", "a - {}", range(1, 41)),
    "from": ("int", "{} - a", range(1, 41)),
    "times": ("int", "a * {}", range(2, 31)),
    "divided": ("int", "a // {}", range(2, 10)),
    "modulo": ("int", "a % {}", range(2, 10)),
    "capped": ("int", "min(a, {})", range(1, 21)),
    "raised": ("int", "max(a, {})", range(1, 21)),
    "suffix": ("str", "a + {}", _LETTERS),
    "prefix": ("str", "{} + a", _LETTERS),
    "repeat": ("str", "a * {}", range(2, 5)),
    "head": ("str", "a[:{}]", range(1, 7)),
    "tail": ("str", "a[-{}:]", range(1, 7)),
    "skip": ("str", "a[{}:]", range(1, 6)),
    "append": ("list[int]", "a + [{}]", range(60)),
    "prepend": ("list[int]", "[{}] + a", range(60)),
    "each-plus": ("list[int]", "[x + {} for x in a]", range(1, 41)),
    "each-minus": ("list[int]", "[x - {} for x in a]", range(1, 41)),
    "each-times": ("list[int]", "[x * {} for x in a]", range(2, 31)),
}
_EXAMPLES: dict[str, tuple[Arguments, ...]] = {
    "int": ((0,), (1,), (7,), (-4,), (30,)),
    "str": (("hello there",), ("",), ("Stone Age 42",)),
    "list[int]": (([],), ([1],), ([0, 5, -2],)),
}


@cache
def _drafts() -> dict[str, tuple[Draft, str]]:
    """Each with its domain."""
    drafts = {}
    for family, (kind, expression, constants) in _FAMILIES.items():
        for constant in map(str, constants):
            task_id = f"{STARTER}-{family}-" + constant.strip("'")
            code = f"def f(a: {kind}):\n    return {expression.format(constant)}"
            draft = Draft(task_id, "f", code, SOURCE, inputs=_EXAMPLES[kind], infer=False)
            drafts[task_id] = draft, _DOMAINS[kind]
    return drafts


def make(task_id: str, sandbox: Sandbox) -> tuple[Function, list[Case]]:
    draft = _drafts()[task_id][0]
    function = with_contract(draft, prepare(draft, sandbox), sandbox)
    return function, hidden_cases(function, sandbox)


def split_by_behaviour(task_id: str, sandbox: Sandbox) -> str:
    """The split by the bank's own rule, which a harder task that behaves alike shares."""
    return split_for(fingerprint(prepare(_drafts()[task_id][0], sandbox), sandbox))


def tasks() -> Iterator[Task]:
    splits = json.loads(SPLITS_PATH.read_text(encoding="utf-8"))
    for task_id, (_, domain) in _drafts().items():
        yield Task(task_id, splits[task_id], STARTER, SOURCE, {"domain": domain})
