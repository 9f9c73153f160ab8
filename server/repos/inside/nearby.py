"""Records the calls that tests make of a function, and makes them again with small changes.

A job reports only a hash of each result. The server compares the hashes of the original, the bug
and the fix, which each run in a process of their own.
"""

import copy
import gc
import hashlib
import inspect
import os
import pickle
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from types import FrameType, FunctionType, ModuleType
from typing import Any

from sparring.server.repos.inside.bodies import functions_at

RAISED = "raised "

# A function's file and first line.
Place = tuple[str, int]

_MAX_RECORDINGS, _CALLS_KEPT, _MAX_CALL_BYTES = 300, 3, 100_000
_VARIANTS, _MAX_ITEMS, _MAX_DEPTH, _MAX_TIMEOUTS = 16, 50, 4, 2
_ALPHABETS = ("abcdefghijklmnopqrstuvwxyza", "ABCDEFGHIJKLMNOPQRSTUVWXYZA", "01234567891")


class _OutOfTime(BaseException):
    pass


class Recorder:
    """Keeps each test's last few calls of some functions. The one at fault is near its end."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._places = {(os.path.abspath(file), line): at for at, (file, line) in enumerate(places)}
        self._calls: dict[int, list[str]] = {}
        self._left = 0

    def start(self) -> None:
        self._calls, self._left = {}, _MAX_RECORDINGS
        sys.settrace(self._record)

    def _record(self, frame: FrameType, event: str, argument: object) -> None:
        position = self._places.get((frame.f_code.co_filename, frame.f_code.co_firstlineno))
        if position is None or not self._left:
            return
        self._left -= 1
        with suppress(Exception):  # Many objects cannot be pickled.
            names, rest, extra, values = inspect.getargvalues(frame)
            count = frame.f_code.co_argcount
            arguments = [*(values[name] for name in names[:count]), *values.get(rest or "", ())]
            named = {name: values[name] for name in names[count:]} | values.get(extra or "", {})
            if len(call := pickle.dumps((arguments, named))) <= _MAX_CALL_BYTES:
                self._calls.setdefault(position, []).append(call.hex())

    def stop(self) -> list[tuple[int, str]]:
        """Each call, after its function's position among the places."""
        sys.settrace(None)
        distinct = {at: list(dict.fromkeys(calls)) for at, calls in self._calls.items()}
        return [(at, call) for at, calls in distinct.items() for call in calls[-_CALLS_KEPT:]]


def _in_turn(groups: Iterable[Iterable[Any]]) -> Iterator[Any]:
    gap = object()
    return (one for row in zip_longest(*groups, fillvalue=gap) for one in row if one is not gap)


def _other_texts(text: str) -> Iterator[str]:
    """None is longer, since a right fix may test for equality where the original tests a prefix."""
    for at, letter in enumerate(text[:_MAX_ITEMS]):
        for alphabet in _ALPHABETS:
            if letter in alphabet:
                yield text[:at] + alphabet[alphabet.index(letter) + 1] + text[at + 1 :]
    if len(text) > 1:
        yield from (text[1:], text[:-1])


def _with_item(container: Any, key: Any) -> Iterator[Any]:
    for other in _nearby(container[key]):
        changed = list(container) if type(container) is tuple else copy.copy(container)
        changed[key] = other
        yield tuple(changed) if type(container) is tuple else changed


def _nearby(value: Any) -> Iterator[Any]:
    """Values of the same type and sign, since a function need not handle any others."""
    kind = type(value)
    if kind in (int, float):
        step = -1 if value < 0 else 1
        others = (value + step, value - step, value + 2 * step, 2 * value + 3 * step)
        yield from (other for other in others if other * step > 0)
    elif kind is str:
        yield from _other_texts(value)
    elif kind is bytes:
        yield from (text.encode("latin-1") for text in _other_texts(value.decode("latin-1")))
    elif kind in (list, tuple, dict):
        if kind is list and value:
            yield from (value + value[:1], value[1:] + value[:1])
        keys = islice(value if kind is dict else range(len(value)), _VARIANTS)
        yield from _in_turn(_with_item(value, key) for key in keys)


def _variants(call: bytes) -> Iterator[bytes]:
    """The call itself, and then calls that differ from it in one value."""
    yield call
    arguments, named = pickle.loads(call)
    changed = _in_turn(
        [
            *(((a, named) for a in _with_item(arguments, at)) for at in range(len(arguments))),
            ((arguments, other) for other in _nearby(named)),
        ]
    )
    found = [pickle.dumps(one) for one in islice(changed, _VARIANTS)]
    yield from found
    if not found and arguments and type(state := getattr(arguments[0], "__dict__", None)) is dict:
        for other in islice(_nearby(dict(state)), _VARIANTS):  # A method, whose input is `self`.
            state.update(other)
            yield pickle.dumps((arguments, named))


def _content(value: Any, depth: int = _MAX_DEPTH) -> object:
    """Plain data that stands for the value. No comparison method of the value takes part."""
    if isinstance(value, float):
        return f"{value:.9g}"
    if value is None or isinstance(value, int | str | bytes):
        return repr(value)
    if not depth or isinstance(value, type | FunctionType | ModuleType):
        return type(value).__name__
    if isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return sorted(repr(_content(item, depth - 1)) for item in items)
    if isinstance(value, list | tuple | Iterator):
        return [_content(item, depth - 1) for item in islice(value, _MAX_ITEMS)]
    if hasattr(value, "__dict__"):
        return type(value).__name__, _content(vars(value), depth)
    return re.sub(r"0x[0-9a-f]+", "", repr(value))


def _answer(function: Callable[..., Any], call: bytes) -> str:
    """A hash of what it returns, and of its arguments afterwards."""
    arguments, named = pickle.loads(call)
    result = function(*arguments, **named)
    if inspect.iscoroutine(result):
        try:
            result.send(None)
        except StopIteration as stop:
            result = stop.value
    content = _content(result), _content(arguments, _MAX_DEPTH + 1), _content(named)
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def _time_out(*_: object) -> None:
    raise _OutOfTime


def answers(
    calls: Iterable[tuple[Place, str]], seconds: float, known: Iterable[FunctionType]
) -> list[list[str]]:
    """For each call, the answer to each of its variants. `known` were made before this job."""
    signal.signal(signal.SIGPROF, _time_out)
    found: list[list[str]] = []
    timeouts = 0
    for (file, line), call in calls:
        found.append([])
        try:
            variants = list(_variants(bytes.fromhex(call)))
        except Exception:
            continue
        new = [one for one in gc.get_objects() if type(one) is FunctionType]
        matches = functions_at((*known, *new), file, line)
        for variant in variants if matches else ():
            try:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                if timeouts == _MAX_TIMEOUTS:
                    raise TimeoutError
                answer = _answer(matches[0], variant)
                signal.setitimer(signal.ITIMER_PROF, 0)
            except BaseException as error:
                signal.setitimer(signal.ITIMER_PROF, 0)
                timeouts += isinstance(error, _OutOfTime)
                answer = RAISED + type(error).__name__
            found[-1].append(answer)
    return found
