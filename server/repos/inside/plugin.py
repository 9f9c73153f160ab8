"""The pytest plug-in that stops after collection, and forks a process for each job."""

import contextlib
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
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest
from _pytest import runner

from sparring.server.repos.inside import bodies, failures, tracing
from sparring.server.repos.inside.pages import Pages
from sparring.server.repos.inside.tracing import Children
from sparring.server.sandbox import jail

# Capturing by descriptor would give all jobs one file. The plug-ins left out would measure
# coverage, start processes or change the order.
ARGUMENTS = (
    *("-qq", "--capture=sys", "--tb=native", "--color=no", "--continue-on-collection-errors"),
    *(
        "--rootdir=.",
        "-o",
        "required_plugins=",
        "-o",
        f"cache_dir={os.environ.get('TMPDIR')}/cache",
    ),
    *(f"-pno:{name}" for name in ("pytest_cov", "xdist", "xdist.looponfail", "randomly")),
)
_THEIR_OPTIONS = """
    --cov --cov-report --cov-config --cov-fail-under --cov-context -n --numprocesses --dist
"""
_THEIR_SWITCHES = "--cov-append --cov-branch --no-cov --no-cov-on-fail"
_ALL_CHILDREN = 0x40000000 * (sys.platform == "linux")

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


class ForkServer:
    def __init__(
        self,
        control: socket.socket,
        settings: dict[str, Any],
        tracer: tracing.Tracer,
        pages: Pages,
    ) -> None:
        self._control, self._settings, self._tracer = control, settings, tracer
        self._pages = pages
        self._machinery, self._new_classes = tracing.Machinery(), tracing.NewClasses()
        self._errors: dict[str, str] = {}
        self._reports: list[pytest.TestReport] = []
        self._failure: dict[str, Any] | None = None
        self._new_classes.start()
        # Edited code must not learn which test is running.
        os.environ["PYTEST_CURRENT_TEST"] = "hidden (call)"
        runner._update_current_test_var = lambda item, when: None

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        """A repository's settings may name options of the plug-ins that are left out."""
        group = parser.getgroup("ignored")
        for name in _THEIR_OPTIONS.split():
            group._addoption(name, nargs="?", dest="ignored_option")
        for name in _THEIR_SWITCHES.split():
            group.addoption(name, action="store_true", dest="ignored_switch")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        self._machinery.remember()  # No code of the repository has run yet.
        yield

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        wanted, file = self._settings["test_files"], tracing.in_workspace(str(collection_path))
        # pytest 7 would leave out a whole package with its `__init__.py`.
        is_module = collection_path.is_file() and collection_path.name != "__init__.py"
        return True if wanted and is_module and file not in wanted else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid] = str(report.longrepr)[-2_000:]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        yield
        if call.excinfo and not self._failure:
            self._failure = failures.describe(call.excinfo.value)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        self._items = {item.nodeid: item for item in session.items}
        _work_ahead(session)
        modules = {i.module for i in session.items if isinstance(i, pytest.Function)}
        self._machinery.remember(modules)
        ready = {
            "tests": list(self._items),
            "test_files": [tracing.in_workspace(module.__file__) for module in modules],
            "errors": self._errors,
            "called": self._tracer.stop(),
        }
        self._comparisons = self._new_classes.comparisons()
        self._new_classes.forget()
        self._hollow = bodies.hollow_functions() if self._settings["is_hollow"] else {}
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        linecache.clearcache()
        signal.alarm(0)
        gc.freeze()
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
        if (child := os.fork()) == 0:
            try:
                self._control.close()
                self._serve(channel)
            finally:
                os._exit(0)
        channel.close()
        self._control.sendall(_line(child))
        if self._control.recv(1):  # The server has killed it.
            os.waitpid(child, 0)
            is_alone = True
            with contextlib.suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG | _ALL_CHILDREN)
                is_alone = False
            self._control.sendall(_line(is_alone))

    def _serve(self, channel: socket.socket) -> None:
        if self._settings["is_jailed"]:
            jail.separate_from_parent()
        self._pages.copy_until_readable(channel)
        job = pickle.load(channel.makefile("rb"))
        resource.setrlimit(resource.RLIMIT_CPU, (job["orphan_seconds"],) * 2)
        key, own_pid = job.pop("key"), os.getpid()

        def send(**message: object) -> None:
            if os.getpid() != own_pid:  # A test forked, and its child came back here.
                os._exit(0)
            channel.sendall(key + _line(message))

        if job["compiles"]:
            send(compiled=bodies.compiled(job.pop("bodies"), self._hollow))
            return
        try:
            bodies.fill(job.pop("bodies"), self._hollow)
        except SyntaxError as error:
            send(problem=f"does not compile: {error.msg}")
            return
        all_passed = self._run_tests(job, send)
        send(
            replaced=self._machinery.replaced() if all_passed else [],
            comparisons=self._comparisons + self._new_classes.comparisons() if all_passed else [],
        )

    def _run_tests(self, job: dict[str, Any], send: Callable[..., None]) -> bool:
        reads, tracer, failed = tracing.Reads(), tracing.Tracer(), 0
        if job["records_reads"]:
            reads.start()
        children = Children() if job["traces"] else None
        items = [self._items.get(test) for test in job["tests"]]
        for item, following in zip(items, [*items[1:], None], strict=False):
            self._reports, self._failure, start = [], None, time.monotonic()
            if item:
                if job["records_reads"]:
                    linecache.clearcache()
                if job["traces"]:
                    tracer.start()
                random.seed(f"{job['seed']} {item.nodeid}")
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            was_called = any(report.when == "call" and report.passed for report in self._reports)
            has_failed = any(report.failed for report in self._reports)
            outcome = "failed" if has_failed else "passed" if was_called else "skipped"
            called, read = children.take() if children else ([], [])
            send(
                outcome=outcome if item else "missing",
                seconds=time.monotonic() - start,
                failure=None if outcome == "passed" else self._failure,
                reads=reads.take() + read,
                called=tracer.stop() + called if job["traces"] else [],
            )
            failed += outcome != "passed"
            if failed == job["max_failures"]:
                break
        return not failed
