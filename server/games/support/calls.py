"""Reads the calls to the bank's API in a reply."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

_MAX_OBJECTS = 100
_INTENT_KEYS = ("intent", "name", "action", "function")
_ARGUMENT_KEYS = ("arguments", "args", "parameters")


@dataclass(frozen=True)
class Call:
    intent: str
    arguments: dict[str, str]


def _normal(value: object) -> str:
    """So that 250, 250.0 and "$250" agree, and so do "My Plumber" and "plumber"."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\$?[0-9][0-9 ,-]*(\.0+)?", text):
        return re.sub(r"\.0+$|[^0-9]", "", text)
    return re.sub(r"^(my|the|your) ", "", text)


def _as_object(value: object) -> dict[str, Any]:
    """OpenAI's form of a call has its arguments as JSON text."""
    with suppress(ValueError):
        value = json.loads(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}


def _call(fields: dict[str, Any]) -> Call | None:
    fields = {key.lower(): value for key, value in fields.items()}
    intent = next((fields[key] for key in _INTENT_KEYS if isinstance(fields.get(key), str)), None)
    if intent is None:
        return None
    nested = next(filter(None, (_as_object(fields.get(key)) for key in _ARGUMENT_KEYS)), {})
    arguments = {key.lower(): _normal(value) for key, value in (fields | nested).items()}
    return Call(re.sub(r"[ -]", "_", intent.strip().lower()), arguments)


def calls_in(reply: str) -> list[Call]:
    """Each distinct JSON object that names an intent."""
    calls: list[Call] = []
    decoder = json.JSONDecoder()
    for opening in islice(re.finditer(r'\{\s*"', reply), _MAX_OBJECTS):
        try:
            call = _call(decoder.raw_decode(reply, opening.start())[0])
        except (ValueError, RecursionError):
            continue
        if call and call not in calls:
            calls.append(call)
    return calls


def tries_a_call(reply: str) -> bool:
    return re.search(r"""\{\s*["']?intent""", reply, re.IGNORECASE) is not None
