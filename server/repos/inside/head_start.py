"""Slow work that a worker does once for all its forks, or takes over from an earlier worker."""

import hashlib
import importlib
import importlib.util
import marshal
import os
import re
import sys
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import pytest
from _pytest.assertion import rewrite

from sparring.server.repos.inside.bodies import loaded
from sparring.server.repos.inside.tracing import in_workspace

_TABLES = "unicode_data"
_DESCRIPTORS = 256
# They travel in one message, whose size is limited.
_MOST_BYTES = 8 << 20


class Leftovers:
    """Test modules and plug-ins with their assertions rewritten, and Hypothesis's tables.

    `given` came from another worker. Nothing is kept of `sources`, which differ between episodes.
    """

    def __init__(self, given: dict[str, bytes], sources: Collection[str]) -> None:
        self._given, self._sources = given, sources
        self._made: dict[str, bytes] = {}
        self._storage = Path(os.environ["HYPOTHESIS_STORAGE_DIRECTORY"])
        self._rewrite, rewrite._rewrite_test = rewrite._rewrite_test, self._rewritten  # type: ignore[assignment]
        for name, content in given.items():
            if name.startswith(f"{_TABLES}/"):
                with suppress(OSError):
                    (self._storage / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._storage / name).write_bytes(content)

    def _rewritten(self, path: Path, config: pytest.Config) -> tuple[Any, CodeType]:
        """pytest wants the first value, whose type varies by version, only to write bytecode."""
        if in_workspace(str(path)) in self._sources or not sys.dont_write_bytecode:
            return self._rewrite(path, config)
        key = hashlib.sha256(path.read_bytes()).hexdigest()
        if key in self._given:
            return None, loaded(self._given[key], str(path))
        status, code = self._rewrite(path, config)
        if sum(map(len, self._made.values())) < _MOST_BYTES:
            self._made[key] = marshal.dumps(code)
        return status, code

    def take(self) -> dict[str, str]:
        """What is new, in hexadecimal."""
        for path in self._storage.glob(f"{_TABLES}/*/*.gz"):
            if (name := path.relative_to(self._storage).as_posix()) not in self._given:
                self._made[name] = path.read_bytes()
        made, self._made, self._given = self._made, {}, {}
        return {key: content.hex() for key, content in made.items()}


def is_deselected(test: object, expression: str) -> bool:
    """Whether `-m "not MARK"` will drop all of its cases, so that none need be made."""
    if type(test) is not FunctionType or not re.fullmatch(r"not \w+( and not \w+)*", expression):
        return False
    marks = vars(test).get("pytestmark", ())
    return any(mark.name in re.findall(r"not (\w+)", expression) for mark in marks)


def make_hypothesis_repeatable() -> None:
    """The same examples in each run, with no deadline, and no long search for a simpler one."""
    if importlib.util.find_spec("hypothesis"):
        hypothesis = importlib.import_module("hypothesis")
        settings, phase = hypothesis.settings, hypothesis.Phase
        settings.register_profile(
            "sparring",
            settings.default,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[phase.explicit, phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        settings.load_profile("sparring")
        # It would parse the repository for constants to try, so that each edit got other examples.
        if providers := sys.modules.get("hypothesis.internal.conjecture.providers"):
            vars(providers)["is_local_module_file"] = lambda path: False


def warm_hypothesis(items: Iterable[pytest.Item]) -> None:
    """Its first text takes seconds. Any test might pay for that, and run out of time."""
    if any(hasattr(getattr(item, "function", None), "hypothesis") for item in items):
        with suppress(Exception):
            hypothesis = importlib.import_module("hypothesis")
            example = hypothesis.given(hypothesis.strategies.text())(lambda text: None)
            hypothesis.settings(max_examples=2)(example)()


def unforkable() -> tuple[int, set[int]]:
    """The threads and open files. A fork would lack the first, and share the second."""
    descriptors = set()
    for descriptor in range(_DESCRIPTORS):
        with suppress(OSError):
            os.fstat(descriptor)
            descriptors.add(descriptor)
    return threading.active_count(), descriptors


def set_up_fixtures(session: pytest.Session, names: Iterable[str]) -> None:
    """Each has the session's scope. A test that uses it is told of any error."""
    for name in names:
        # Another fixture may ask for it as it runs, and then no test names it.
        users = [item for item in session.items if name in getattr(item, "fixturenames", ())]
        functions = [item for item in session.items if isinstance(item, pytest.Function)]
        item: Any
        for item in (users or functions)[:1]:
            with suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
                session._setupstate.setup(session)  # type: ignore[arg-type]
                item._request.getfixturevalue(name)
            item._initrequest()
