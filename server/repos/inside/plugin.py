"""The pytest plug-in that stops after collection, and forks a process for each job."""

import contextlib
import faulthandler
import functools
import gc
import json
import linecache
import os
import pickle
import random
import resource
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest
from _pytest import runner

from sparring.server.repos.inside import bodies, failures, head_start, left_out, nearby, tracing
from sparring.server.repos.inside.pages import Pages
from sparring.server.repos.inside.probes import Probes
from sparring.server.sandbox import jail

ARGUMENTS = (
    *("-qq", "--tb=native", "--color=no", "--continue-on-collection-errors"),
    *(
        "--rootdir=.",
        "-o",
        "required_plugins=",
        "-o",
        f"cache_dir={os.environ.get('TMPDIR')}/cache",
    ),
    *(f"-pno:{name}" for name in left_out.PLUGINS),
)
_ALL_CHILDREN = 0x40000000 if sys.platform == "linux" else 0

Wrapper = Generator[None, Any, None]


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _work_ahead(session: pytest.Session) -> None:
    """Does once what pytest would do for each test of each job, and stops it printing progress."""
    session.gethookproxy = functools.cache(session.gethookproxy)  # type: ignore[method-assign, assignment]
    for item in session.items:
        item.location, item.ihook  # noqa: B018
        item.repr_failure = lambda *_, **__: ""  # type: ignore[method-assign]
    hook, reporter = (
        session.config.hook,
        session.config.pluginmanager.get_plugin("terminalreporter"),
    )
    for name in ("logstart", "logreport", "logfinish"):
        for one in getattr(hook, f"pytest_runtest_{name}").get_hookimpls():
            if one.plugin is reporter:
                one.function = lambda *_: None


def _sort_sets_of_cases() -> None:
    """A set's order can differ between processes, and its cases' ids would differ with it."""
    parametrize = pytest.Metafunc.parametrize

    @functools.wraps(parametrize)
    def in_order(metafunc: Any, argnames: Any, argvalues: Any, *rest: Any, **named: Any) -> None:
        if isinstance(argvalues, set | frozenset):
            argvalues = sorted(argvalues, key=repr)
        parametrize(metafunc, argnames, argvalues, *rest, **named)

    pytest.Metafunc.parametrize = in_order  # type: ignore[method-assign, assignment]


def _captures(config: pytest.Config) -> list[Any]:
    """pytest's captures of standard output and error, where it makes them by descriptor."""
    both = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    found = (getattr(both, name, None) for name in ("out", "err"))
    return [capture for capture in found if hasattr(capture, "targetfd_save")]


def _clock() -> float:
    """It stands still while the process waits for a core, where Linux tells that."""
    try:
        with open("/proc/self/schedstat", "rb") as file:
            return time.monotonic() - int(file.read().split()[1]) / 1e9
    except (OSError, ValueError, IndexError, TypeError):  # A test may have replaced `open`.
        return time.monotonic()


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG | _ALL_CHILDREN)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _has_children_now() -> bool:
    """It collects no exit status, which a test may be waiting for."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:  # On macOS, before Python 3.13.
        pass
    return True


def _reap_orphans(child: int) -> None:
    """Or each that has ended would still count against the job's limit on processes."""
    with contextlib.suppress(ChildProcessError, AttributeError):
        ended = os.WEXITED | os.WNOHANG
        while (found := os.waitid(os.P_ALL, 0, ended | os.WNOWAIT)) and found.si_pid != child:
            os.waitid(os.P_PID, found.si_pid, ended)


def _end_job(child: int) -> bool:
    """Ends the job's processes, and says whether all are gone."""
    # To process 1 of a namespace, -1 means all the others in it. Anywhere else it means far more.
    is_private = os.getpid() == 1
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1 if is_private else child, signal.SIGKILL)
        os.waitpid(child, 0)
        while is_private:
            os.waitpid(-1, _ALL_CHILDREN)
    return not _has_children()


class ForkServer:
    def __init__(
        self,
        control: socket.socket,
        settings: dict[str, Any],
        probes: Probes | None,
        pages: Pages,
    ) -> None:
        self._control, self._settings, self._probes = control, settings, probes
        self._pages = pages
        self._machinery, self._new_classes = tracing.Machinery(), tracing.NewClasses()
        self._errors: dict[str, str] = {}
        self._reports: list[pytest.TestReport] = []
        self._failure: dict[str, Any] | None = None
        self._was_refused = False
        self._coverage: tracing.Coverage | None = None
        self._doctest_names: dict[pytest.Item, dict[str, Any]] = {}
        self._leftovers = head_start.Leftovers(settings.pop("leftovers"), settings["sources"])
        self._forkable: dict[str, float] = {}
        self._unforkable: set[str] = set()
        self._new_classes.start()
        _sort_sets_of_cases()
        # Edited code must not learn which test is running.
        os.environ["PYTEST_CURRENT_TEST"] = "hidden (call)"
        runner._update_current_test_var = lambda item, when: None

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        """A repository's settings may name options of the plug-ins that are left out."""
        group = parser.getgroup("ignored")
        for name in left_out.OPTIONS:
            group._addoption(name, nargs="?", dest="ignored_option")
        for name in left_out.SWITCHES:
            group.addoption(name, action="store_true", dest="ignored_switch")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        self._machinery.remember()  # No code of the repository has run yet.
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        head_start.make_hypothesis_repeatable()

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        wanted, file = self._settings["test_files"], tracing.in_workspace(str(collection_path))
        # pytest 7 would leave out a whole package with its `__init__.py`.
        is_module = collection_path.is_file() and collection_path.name != "__init__.py"
        return True if wanted and is_module and file not in wanted else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, obj: object
    ) -> list[Any] | None:
        return [] if head_start.is_deselected(obj, collector.config.option.markexpr) else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid] = str(report.longrepr)[-2_000:]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if not self._coverage or fixturedef.scope == "function":
            yield
            return
        name, before, start = fixturedef.argname, head_start.unforkable(), _clock()
        with self._coverage.shared_fixture(name):
            yield
        if (
            fixturedef.scope == "session"
            and not (fixturedef.params or _has_children_now())
            and self._coverage.is_apart(name)
            and self._unforkable.isdisjoint(fixturedef.argnames)
            and head_start.unforkable() == before
        ):
            self._forkable[name] = _clock() - start
        else:
            self._unforkable.add(name)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        yield
        if call.excinfo and not self._failure:
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            self._failure = failures.describe(call.excinfo.value, parameters)
            self._was_refused |= failures.is_a_refusal(call.excinfo.value)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        # An id may hold a file's path, and each worker has another folder.
        self._items = {
            item.nodeid.replace(os.getcwd() + os.sep, ""): item for item in session.items
        }
        self._session = session
        _work_ahead(session)
        head_start.warm_hypothesis(session.items)
        head_start.set_up_fixtures(session, self._settings["early_fixtures"])
        modules = {i.module for i in session.items if isinstance(i, pytest.Function)}
        self._machinery.remember(modules)
        ready = {
            "tests": list(self._items),
            "test_files": [tracing.in_workspace(module.__file__) for module in modules],
            "errors": self._errors,
            "leftovers": self._leftovers.take(),
            "called": self._probes.take_imports() if self._probes else [],
        }
        self._comparisons = self._new_classes.comparisons()
        self._new_classes.forget()
        self._functions, self._caches = tracing.own_functions_and_caches()
        self._hollow = bodies.hollow_functions(self._functions)
        # Its thread would be missing in a fork, where pytest waits for it after each failure.
        faulthandler.cancel_dump_traceback_later()
        self._captures = _captures(session.config)
        for descriptor in (1, 2, *(capture.targetfd_save for capture in self._captures)):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        linecache.clearcache()
        signal.alarm(0)
        gc.freeze()
        if self._settings["copies_pages"]:
            self._pages.survey()
        self._control.sendall(_line(ready))
        try:
            while channels := socket.recv_fds(self._control, 1, 1)[1]:
                self._fork(socket.socket(fileno=channels[0]))
            os.killpg(0, signal.SIGKILL)
        finally:
            os._exit(0)

    def _fork(self, channel: socket.socket) -> None:
        """Only the child reads the job, so no job can find another in memory."""
        had_children = _has_children()  # Started in collection, so the next job would miss them.
        if (child := os.fork()) == 0:
            try:
                self._control.close()
                self._serve(channel)
            finally:
                os._exit(0)
        channel.close()
        handler = signal.signal(signal.SIGCHLD, lambda *_: _reap_orphans(child))
        self._control.sendall(_line(True))
        is_wanted = self._control.recv(1)
        signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
        if is_wanted:
            self._control.sendall(_line(_end_job(child) and not had_children))

    def _serve(self, channel: socket.socket) -> None:
        if self._settings["is_jailed"]:
            jail.separate_from_parent()
        for capture in self._captures:  # Or all jobs would print to one file, and could read it.
            with tempfile.TemporaryFile() as file:
                os.dup2(file.fileno(), capture.tmpfile.fileno())
        self._pages.copy_until_readable(channel)
        jobs = channel.makefile("rb")
        job = pickle.load(jobs)
        seconds = (self._settings if job["keeps_process"] else job)["orphan_seconds"]
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        if not job["keeps_process"]:  # Or each Python that a test starts compiles the repository.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        self._do(job, channel)
        while job["keeps_process"]:
            job = pickle.load(jobs)
            self._start_over(job["files"])
            self._do(job, channel)

    def _start_over(self, files: dict[str, bytes]) -> None:
        """Undoes what can be undone of the last job in this process. The session's fixtures stay.

        The server writes no file while a job's process lives, since that could swap in a link.
        """
        with contextlib.suppress(Exception):
            self._session._setupstate.teardown_exact(self._session)  # type: ignore[arg-type]
        for path, content in files.items():
            Path(path).write_bytes(content)
        for cache in self._caches:
            cache.cache_clear()
        linecache.clearcache()

    def _do(self, job: dict[str, Any], channel: socket.socket) -> None:
        key, own_pid = job.pop("key"), os.getpid()

        def send(**message: object) -> None:
            if os.getpid() != own_pid:  # A test forked, and its child came back here.
                os._exit(0)
            channel.sendall(key + _line(message))

        if job["compiles"]:
            send(compiled=bodies.compiled(job.pop("bodies"), self._hollow))
            return
        for name, place in job["hollows"].items():
            if name not in self._hollow:
                self._hollow[name] = bodies.functions_at(self._functions, *place)
        try:
            bodies.fill(job.pop("bodies"), self._hollow)
        except SyntaxError as error:
            send(problem=f"does not compile: {error.msg}")
            return
        if job["repeats_calls"]:
            random.seed(0)
            send(answers=nearby.answers(job["repeats_calls"], job["call_seconds"], self._functions))
            return
        if self._run_tests(job, send) and not job["keeps_process"]:
            comparisons = self._comparisons + self._new_classes.comparisons()
            send(replaced=self._machinery.replaced(), comparisons=comparisons)
        else:
            send()

    def _items_of(self, test: str) -> list[pytest.Item]:
        """If a case's id differs in each process, all of its test's cases stand in for it."""
        if test in self._items:
            return [self._items[test]]
        start = test.partition("[")[0] + "["
        return [item for name, item in self._items.items() if name.startswith(start)]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A library may hide that it got no socket, or the error may come on another thread."""
        if event == "socket.__new__" and arguments[1] != socket.AF_UNIX:
            self._was_refused = True

    def _run_test(self, items: list[pytest.Item], following: Any, seed: int) -> dict[str, Any]:
        self._reports, self._failure, self._was_refused = [], None, False
        start, wall_start, is_random = _clock(), time.monotonic(), False
        for item, then in zip(items, [*items[1:], following], strict=False):
            if doctest := getattr(item, "dtest", None):  # A run of it clears its names.
                doctest.globs.update(self._doctest_names.setdefault(item, dict(doctest.globs)))
            random.seed(f"{seed} {item.nodeid}")
            state = random.getstate()
            # pytest would not tear down an item that is its own successor.
            next_item = item.parent if then is item else then
            item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)
            is_random |= random.getstate() != state
        if any(report.failed for report in self._reports):
            outcome = "failed"
        elif any(report.when == "call" and report.passed for report in self._reports):
            outcome = "passed"
        else:
            outcome = "skipped" if items else "missing"
        seconds, wall_seconds = max(_clock() - start, 0), time.monotonic() - wall_start
        in_fixtures = sum(one.duration for one in self._reports if one.when != "call")
        return {
            "outcome": outcome,
            "seconds": seconds,
            "fixture_seconds": in_fixtures * seconds / max(wall_seconds, 1e-9),
            "failure": None if outcome == "passed" else self._failure,
            "was_refused": self._was_refused,
            "is_random": is_random,
        }

    def _run_tests(self, job: dict[str, Any], send: Callable[..., None]) -> bool:
        reads, recorder, failed = tracing.Reads(), nearby.Recorder(job["records_calls"]), 0
        if job["records_reads"]:
            reads.start()
            if self._settings["is_jailed"] and not self._settings["has_namespaces"]:
                sys.addaudithook(self._hear)
        if job["traces"]:
            editable = self._settings["editable"]
            self._coverage = tracing.Coverage(self._caches, self._probes, editable)
        groups = [self._items_of(test) for test in job["tests"]]
        for at, items in enumerate(groups):
            following = next((groups[n][0] for n in range(at + 1, len(groups)) if groups[n]), None)
            if items and not (following or job["ends_session"]):
                following = items[0].session  # type: ignore[assignment]
            if job["records_reads"]:
                linecache.clearcache()
            if job["records_calls"]:
                recorder.start()
            if self._coverage:
                self._coverage.begin_test()
            result = self._run_test(items, following, job["seed"]) | {"reads": reads.take()}
            if self._coverage:
                fixtures = [name for item in items for name in getattr(item, "fixturenames", ())]
                result["called"], result["reads"] = self._coverage.end_test(fixtures)
                result["forkable"], self._forkable = self._forkable, {}
            if job["records_calls"]:
                result["calls"] = recorder.stop()
            send(**result)
            failed += result["outcome"] != "passed"
            if failed == job["max_failures"]:
                break
        return not failed
