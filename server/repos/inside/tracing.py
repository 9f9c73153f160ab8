"""What a test touches: the functions that it calls, the files that it reads, and pytest itself."""

import functools
import gc
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from sparring.server.repos.inside import child_site
from sparring.server.repos.inside.probes import Place, Probes

ANY_FILE = "*"

_MACHINERY = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "builtins")
_COMPARISONS = ("__eq__", "__contains__")
# Pairs of unequal values. Only an object that lies equals both of a pair.
_UNEQUAL = [(object(), object()), (7919, 104729), ("one", "other"), ([7], [9, 9]), ({1: 2}, {3: 4})]
_WORKSPACE = os.getcwd() + os.sep


def in_workspace(path: str) -> str | None:
    return path[len(_WORKSPACE) :] if path.startswith(_WORKSPACE) else None


def _places(codes: Iterable[CodeType]) -> list[Place]:
    found = ((in_workspace(code.co_filename), code.co_firstlineno) for code in codes)
    return sorted({(file, line) for file, line in found if file})


class Tracer:
    """Records each function that is called, on any thread."""

    def __init__(self) -> None:
        codes: dict[int, CodeType] = {}

        def record(frame: FrameType, event: str, argument: object) -> None:
            code = frame.f_code
            codes[id(code)] = code

        self._codes, self._record = codes, record

    def start(self) -> None:
        threading.settrace(self._record)
        sys.settrace(self._record)

    @property
    def is_running(self) -> bool:
        return sys.gettrace() is self._record

    def take(self) -> list[Place]:
        """What was called since the last time. A thread that an earlier test began still counts."""
        codes = list(self._codes.values())
        self._codes.clear()
        return _places(code for code in codes if code.co_name != "<module>")

    def pause(self) -> None:
        sys.settrace(None)


class Reads:
    """Records the source files that are read as text."""

    def __init__(self) -> None:
        self._files: set[str] = set()

    def start(self) -> None:
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).endswith(".py"):
            self._files.add(in_workspace(os.path.abspath(str(arguments[0]))) or "")

    def take(self) -> list[str]:
        files, self._files = self._files, set()
        return sorted(files - {""})


def _own_code(value: object, module: ModuleType) -> object:
    """None for a function that the module imports: it may be one whose body is being tested."""
    is_own = type(value) is FunctionType and value.__globals__ is vars(module)
    return getattr(value, "__code__", None) if is_own else None


def _is_behaviour(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod | property)


class Machinery:
    """Remembers the callables of pytest, unittest and the tests, to tell if any is replaced."""

    def __init__(self) -> None:
        self._members: dict[object, list[tuple[str, Any, object]]] = {}
        self._names: dict[type, frozenset[str]] = {}

    def remember(self, test_modules: Iterable[ModuleType] = ()) -> None:
        """What is already known keeps its first record."""
        ours = [m for name, m in list(sys.modules.items()) if name.split(".")[0] in _MACHINERY]
        for module in filter(None, [*ours, *test_modules]):
            classes = [value for value in vars(module).values() if issubclass(type(value), type)]
            own = [one for one in classes if one.__module__ == module.__name__ != "builtins"]
            for owner in (module, *own):
                found = [item for item in vars(owner).items() if _is_behaviour(item[1])]
                self._members.setdefault(owner, [(n, v, _own_code(v, module)) for n, v in found])
            for one in own:
                self._names.setdefault(one, frozenset(vars(one)))

    def replaced(self) -> list[str]:
        """With the methods that were added to a class, since they hide those that it inherits."""
        found: list[tuple[Any, str]] = []
        for owner, members in self._members.items():
            now = vars(owner).get
            for name, value, code in members:
                if (code and value.__code__ is not code) or now(name) is not value:
                    found.append((owner, name))
        for one, names in self._names.items():
            if len(vars(one)) != len(names):
                found += [(one, n) for n in vars(one).keys() - names if _is_behaviour(vars(one)[n])]
        return sorted(f"{owner.__name__}.{name}" for owner, name in found)


class NewClasses:
    """Finds the classes, of those made from now on, whose objects claim to equal anything.

    Every new object is in the collector's youngest generation until the next collection.
    """

    def __init__(self) -> None:
        self._classes: list[type] = []

    def start(self) -> None:
        gc.callbacks.append(self._look)

    def _look(self, phase: str, facts: object) -> None:
        if phase == "start":
            classes = (one for one in gc.get_objects(0) if issubclass(type(one), type))
            # No other class is kept, since a test may check that one is freed.
            self._classes += [one for one in classes if _own_comparisons(one)]

    def forget(self) -> None:
        self._classes.clear()

    def comparisons(self) -> list[Place]:
        self._look("start", None)
        return _places(
            method.__code__
            for owner in self._classes
            for method in _own_comparisons(owner)
            if _agrees_with_anything(owner, method)
        )


def _own_comparisons(owner: type) -> list[FunctionType]:
    """The class's comparison methods that are written in the repository."""
    methods = (vars(owner).get(name) for name in _COMPARISONS)
    return [m for m in methods if type(m) is FunctionType and in_workspace(m.__code__.co_filename)]


def _agrees_with_anything(owner: Any, method: FunctionType) -> bool:
    for pair in _UNEQUAL:
        with suppress(BaseException):  # A test's own class may call `pytest.fail` here.
            answers = [method(owner.__new__(owner), other) for other in pair]
            if all(answer is not NotImplemented and answer for answer in answers):
                return True
    return False


def _mark_unread(path: str) -> None:
    """The later time of change makes Python read the source, and not its bytecode."""
    os.utime(path, (0, os.stat(path).st_mtime + 1))


def _watch(files: Sequence[str]) -> bool:
    """Says whether a read by any program will now show in a file's time of access."""
    with suppress(Exception):  # A test may have replaced `open`.
        first = _WORKSPACE + files[0]
        _mark_unread(first)
        Path(first).read_bytes()
        if os.stat(first).st_atime:
            for file in files:
                _mark_unread(_WORKSPACE + file)
            return True
    return False


def _read_since_watched(files: Iterable[str]) -> list[str]:
    try:
        return [file for file in files if os.stat(_WORKSPACE + file).st_atime]
    except OSError:
        return [ANY_FILE]


class Children:
    """Follows a test into its forks and the Python processes that it starts, from now on.

    Of any other program that it starts, it learns which of the `sources` were read.
    """

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources, self._is_watching = sources, False
        self._events: list[list[str]] = []
        folder = Path(tempfile.mkdtemp())
        shutil.copyfile(child_site.__file__, folder / "sitecustomize.py")
        os.symlink(_WORKSPACE, folder / child_site.WORKSPACE)
        self._log = (folder / child_site.LOG).open("a+b")
        os.environ["PYTHONPATH"] += f"{os.pathsep}{folder}"
        sys.addaudithook(self._hear)
        os.register_at_fork(after_in_child=lambda: child_site.follow(str(folder), _WORKSPACE))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        kind = child_site.spawn_kind(event, arguments)
        if kind == child_site.LOST and (self._is_watching or _watch(self._sources)):
            self._is_watching = True
        elif kind:
            self._events.append([kind])

    def take(self) -> tuple[list[Place], list[str]]:
        """The functions that they called, and the source files that they read as text."""
        lines = os.fsdecode(self._log.read()).splitlines()
        events, self._events = [*self._events, *(line.split("\t") for line in lines)], []
        kinds = [event[0] for event in events]
        called = [(event[1], int(event[2])) for event in events if event[0] == child_site.CALLED]
        was_watching, self._is_watching = self._is_watching, False
        # Another program may start a Python that answers in the place of a silent one.
        heard = 0 if was_watching else kinds.count(child_site.STARTED)
        if kinds.count(child_site.STARTS_PYTHON) > heard or child_site.LOST in kinds:
            return called, [ANY_FILE]
        reads = [event[1] for event in events if event[0] == child_site.READ]
        return called, reads + _read_since_watched(self._sources if was_watching else ())


class Coverage:
    """Finds the functions that each test of a job depends on.

    A fixture that tests share is set up once, and a cache is filled once. So a fixture's calls
    count for each test that uses it, and functools' caches are emptied before each test.
    """

    def __init__(
        self, caches: Iterable[Any], probes: Probes | None, sources: Sequence[str]
    ) -> None:
        self._caches, self._tracer = list(caches), probes or Tracer()
        self._children = Children(sources)
        self._by_fixture: dict[str, set[Place]] = {}
        self._called: set[Place] = set()

    def begin_test(self) -> None:
        for cache in self._caches:
            cache.cache_clear()
        self._called = set()
        self._tracer.start()

    @contextmanager
    def shared_fixture(self, name: str) -> Iterator[None]:
        before, self._called = self._called.union(self._tracer.take()), set()
        yield
        self._called.update(self._tracer.take())
        self._by_fixture.setdefault(name, set()).update(self._called)
        self._called |= before

    def is_apart(self, fixture: str) -> bool:
        """Whether a shared fixture has run none of the repository's source."""
        return not self._by_fixture[fixture]

    def end_test(self, fixtures: Iterable[str]) -> tuple[list[Place], list[str]]:
        """The functions, and the source files that its processes read."""
        was_whole = self._tracer.is_running
        self._tracer.pause()
        in_children, reads = self._children.take()
        shared = (self._by_fixture.get(name, ()) for name in fixtures)
        called = self._called.union(self._tracer.take(), in_children, *shared)
        return list(called), reads if was_whole else [ANY_FILE]


def own_functions_and_caches() -> tuple[list[FunctionType], list[Any]]:
    """The repository's, of those that exist now."""
    functions, caches = [], []
    for one in gc.get_objects():
        if type(one) is FunctionType and in_workspace(one.__code__.co_filename):
            functions.append(one)
        elif type(one) is functools._lru_cache_wrapper:
            code = getattr(one.__wrapped__, "__code__", None)
            if code and in_workspace(code.co_filename):
                caches.append(one)
    return functions, caches
