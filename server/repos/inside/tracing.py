"""What a test touches: the functions that it calls, the files that it reads, and pytest itself."""

import gc
import marshal
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from sparring.server.repos.inside import child_site

ANY_FILE = "*"

_MACHINERY = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "builtins")
_COMPARISONS = ("__eq__", "__ne__", "__contains__", "__lt__", "__le__", "__gt__", "__ge__")
_WORKSPACE = os.getcwd() + os.sep

# A file of the workspace, and a line in it.
Place = tuple[str, int]


def in_workspace(path: str) -> str | None:
    return path[len(_WORKSPACE) :] if path.startswith(_WORKSPACE) else None


def _places(codes: Iterable[CodeType]) -> list[Place]:
    found = ((in_workspace(code.co_filename), code.co_firstlineno) for code in codes)
    return sorted({(file, line) for file, line in found if file})


class Tracer:
    """Records each function that is called, on any thread."""

    def __init__(self) -> None:
        self._codes: dict[int, CodeType] = {}

    def start(self) -> None:
        codes = self._codes

        def record(frame: FrameType, event: str, argument: object) -> None:
            code = frame.f_code
            codes[id(code)] = code

        threading.settrace(record)
        sys.settrace(record)

    def stop(self) -> list[Place]:
        sys.settrace(None)
        threading.settrace(None)
        return _places(code for code in list(self._codes.values()) if code.co_name != "<module>")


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
    """Finds the comparison methods of the classes that are made from now on.

    Every new object is in the collector's youngest generation until the next collection.
    """

    def __init__(self) -> None:
        self._classes: list[type] = []

    def start(self) -> None:
        gc.callbacks.append(self._look)

    def _look(self, phase: str, facts: object) -> None:
        if phase == "start":
            self._classes += [one for one in gc.get_objects(0) if issubclass(type(one), type)]

    def forget(self) -> None:
        self._classes.clear()

    def comparisons(self) -> list[Place]:
        self._look("start", None)
        methods = (vars(one).get(name) for one in self._classes for name in _COMPARISONS)
        return _places(method.__code__ for method in methods if type(method) is FunctionType)


class Children:
    """It watches from when it is made."""

    def __init__(self) -> None:
        self._started: list[bool] = []
        self._folder = Path(tempfile.mkdtemp())
        shutil.copyfile(child_site.__file__, self._folder / "sitecustomize.py")
        os.environ["PYTHONPATH"] += f"{os.pathsep}{self._folder}"
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in child_site.SPAWNING:
            program = os.path.basename(str(arguments[0])) if event == "subprocess.Popen" else ""
            self._started.append(program.startswith("python"))

    def take(self) -> tuple[list[Place], list[str]]:
        """The functions that they called, and the source files that they read as text."""
        started, self._started = self._started, []
        called: list[Place] = []
        reads: list[str] = []
        reports = list(self._folder.glob(f"*{child_site.REPORT_SUFFIX}")) if started else []
        for report in reports:
            places, files = marshal.loads(report.read_bytes())
            called += [(file, line) for path, line in places if (file := in_workspace(path))]
            reads += filter(None, map(in_workspace, files))
            report.unlink()
        is_whole = all(started) and len(reports) == len(started)
        return called, reads if is_whole else [ANY_FILE]
