"""The server's half of the protocol: a child's bytes, which are untrusted, become plain values."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparring.server.sandbox.wire import MAX_ITEMS

_MAX_DEPTH = 50


@dataclass(frozen=True)
class Raised:
    """The call raised an exception of this type."""

    name: str


@dataclass(frozen=True, repr=False)
class Printed:
    """A date, decimal or fraction, known by its repr."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, repr=False)
class Opaque:
    """An object that is not a plain value. It equals nothing else."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name} object>"


@dataclass(frozen=True)
class Stopped:
    """Why the child gave up before a result. As its last word, "" says that it made every call."""

    reason: str


def _text(value: str) -> str:
    return re.sub(r"[^ -~]", "?", value[:200])


def _few(items: list[Any]) -> list[Any]:
    # Keys chosen to collide would make building a large set or dict quadratic.
    if len(items) > MAX_ITEMS:
        raise ValueError("too many items")
    return items


_DECODERS: dict[str, Callable[[Any], object]] = {
    "int": lambda digits: int(digits, 16),
    "tuple": tuple,
    "dict": lambda pairs: dict(_few(pairs)),
    "set": lambda items: set(_few(items)),
    "frozenset": lambda items: frozenset(_few(items)),
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "printed": lambda text: Printed(_text(text)),
    "opaque": lambda name: Opaque(_text(name)),
    "raised": lambda name: Raised(_text(name)),
    "stopped": lambda reason: Stopped(_text(reason)),
}


def _untag(tagged: dict[str, Any]) -> object:
    ((tag, content),) = tagged.items()
    return _DECODERS[tag](content)


def _check_depth(values: list[object]) -> None:
    level = values
    for _ in range(_MAX_DEPTH):
        level = [
            item
            for value in level
            if isinstance(value, list | tuple | set | frozenset | dict)
            for item in ([*value, *value.values()] if isinstance(value, dict) else value)
        ]
        if not level:
            return
    raise ValueError("nested too deeply")


def decode(data: bytes) -> list[object] | None:
    """Read comma-terminated results, or return None if the bytes are not that."""
    try:
        values: list[object] = json.loads(b"[%b]" % data.rstrip(b",\t\n"), object_hook=_untag)
        if data.count(b"[") >= _MAX_DEPTH - 1:
            _check_depth(values)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    return values
