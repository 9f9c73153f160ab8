"""A surveyed repository's tests: which of them an edit can affect, and the verdict on it."""

import ast
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from more_itertools import flatten
from pydantic import BaseModel

from sparring.server.code.syntax import walk
from sparring.server.repos.inside.tracing import ANY_FILE
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.reports import Failure, Job, Report
from sparring.server.repos.running.runner import Pool, Runner, difference
from sparring.server.repos.sources import Snippet

# A test may take this many times as long as it did in the survey, and this many seconds more.
SLOWDOWN, SPARE_SECONDS = 10, 2.0
# How the reason for a dropped test may begin.
FAILS, LOST_TO_THE_JAIL = "it fails", "it cannot run in the jail"


class Test(BaseModel):
    """`reads` are the source files that it reads as text, or `*` if any might be.

    `after` are the tests that must run before it, in the same process.
    """

    id: str
    seconds: float
    reads: list[str]
    after: list[str]


class Survey(BaseModel):
    """`reach` gives each function's tests, by their positions in `tests`.

    `patched` is what the suite itself replaces in pytest, unittest or its own modules.
    `shared` are the functions that a cache or other state can hide from a test that needs them.
    `fixture_seconds` is the longest set-up, which any test may pay for when it runs first.
    `has_every_test` says that the jail lacked nothing. If it did, the tests that it lost may reach
    the `unguarded` functions. `early_fixtures` are slow, and can be set up before the fork.

    Only planting uses the rest. `blocks` has, by the first line of each block of a function, the
    tests that ran it, as a hexadecimal mask over its `reach`. `import_blocks` ran at import.
    """

    tests: list[Test]
    test_files: list[str]
    dropped: dict[str, str]
    reach: dict[str, list[int]]
    on_import: list[str]
    patched: list[str]
    collection_seconds: float
    shared: list[str] = []
    fixture_seconds: float = 0.0
    has_every_test: bool = False
    unguarded: list[str] = []
    early_fixtures: list[str] = []
    blocks: dict[str, dict[int, str]] = {}
    import_blocks: dict[str, list[int]] = {}


@dataclass(frozen=True)
class Verdict:
    """`failures` has each test that did not pass. `problem` completes "The code ..."."""

    failures: dict[str, Failure]
    problem: str | None = None

    @property
    def passed(self) -> bool:
        return not self.failures and self.problem is None

    @property
    def reason(self) -> str | None:
        """For the operator, since it may name a hidden test."""
        failed = (f"{test} fails: {one.message:.300}" for test, one in self.failures.items())
        return next(failed, self.problem and f"its code {self.problem}")


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


@lru_cache(maxsize=1024)
def _shared_writes(snippet: Snippet) -> list[str]:
    """Its statements that may change what other functions see, and so affect any test."""
    nodes = walk(snippet.node)
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    own = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)} - shared
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)} - {"cls"}

    def target(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Expr(
                value=ast.Call(func=ast.Name(id="setattr" | "delattr"), args=[first, *_])
            ):
                return first
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
                return method
        return node if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) else None

    targets = filter(None, map(target, nodes))
    return sorted(ast.dump(node) for node in targets if _root(node) not in {*own, None})


class Suite:
    def __init__(
        self,
        repository: Repository,
        survey: Survey,
        interpreter: Interpreter,
        pool: Pool,
        runner: type[Runner] = Runner,
    ) -> None:
        self.survey, self.repository = survey, repository
        self.tests = {test.id: test for test in survey.tests}
        self.patched, self.unguarded = set(survey.patched), set(survey.unguarded)
        self._shared = frozenset(survey.shared)
        self._reach = {
            name: [survey.tests[at].id for at in own] for name, own in survey.reach.items()
        }
        limit = SLOWDOWN * (survey.collection_seconds + SPARE_SECONDS)
        self.runner = runner(
            self.repository, interpreter, pool, survey.on_import, limit, survey.early_fixtures
        )

    def reaching(self, function: str) -> list[str]:
        return [test for test in self._reach.get(function, ()) if test in self.tests]

    def lose(self, tests: Collection[str]) -> None:
        """Gives up tests that cannot run here. Whatever they might have checked is unguarded."""
        lost = {*tests, *(t.id for t in self.tests.values() if not set(t.after).isdisjoint(tests))}
        reads = set(flatten(self.tests[test].reads for test in lost))
        self.unguarded |= {*self._shared, *self.survey.on_import}
        for name, function in self.repository.functions.items():
            if not (
                lost.isdisjoint(self.reaching(name)) and reads.isdisjoint([ANY_FILE, function.file])
            ):
                self.unguarded.add(name)
        self.tests = {name: test for name, test in self.tests.items() if name not in lost}

    def regain(self, seconds: float) -> None:
        """Takes on the tests that a narrower jail lost in mining, if they pass here twice."""
        reasons = (FAILS, LOST_TO_THE_JAIL)
        dropped = [test for test, why in self.survey.dropped.items() if why.startswith(reasons)]
        job = Job(dict.fromkeys(dropped, seconds), traces=True)
        backwards = replace(job, tests=dict.fromkeys(dropped[::-1], seconds), seed=1)
        first, second = (self._run_on(one, {}) for one in (job, backwards))
        for test, result in first.results.items():
            if (
                test in second.results
                and result.outcome == second.results[test].outcome == "passed"
            ):
                self.tests[test] = Test(
                    id=test, seconds=result.seconds, reads=result.reads, after=[]
                )
                for name in self.repository.functions_at(
                    result.called + second.results[test].called
                ):
                    self._reach.setdefault(name, []).append(test)
        lost = (
            test for test, why in self.survey.dropped.items() if why.startswith(LOST_TO_THE_JAIL)
        )
        if all(test in self.tests for test in lost):
            self.unguarded.clear()

    def affected(self, edits: Edits, also_changed: Collection[str] = ()) -> set[str]:
        """The tests whose outcome the edits can change, or a change to the functions named."""
        pairs = difference(self.repository, edits).functions
        if not self.runner.can_stay_warm(edits) or any(
            _shared_writes(old.snippet) != _shared_writes(new.snippet) for old, new in pairs
        ):
            return set(self.tests)
        names = {*also_changed, *(old.name for old, _ in pairs)}
        if not self._shared.isdisjoint(names):
            return set(self.tests)
        files = {ANY_FILE, *edits, *(name.partition("::")[0] for name in names)}
        reading = (test.id for test in self.tests.values() if not files.isdisjoint(test.reads))
        return {*reading, *(test for name in names for test in self.reaching(name))}

    def job(
        self, tests: Iterable[str], max_failures: int | None = None, patience: float = 1.0
    ) -> Job:
        """In the suite's order, and with the tests that they need before them."""
        wanted = {one for test in tests for one in (test, *self.tests[test].after)}
        spare = SPARE_SECONDS + SLOWDOWN * self.survey.fixture_seconds
        limits = {
            test: patience * (SLOWDOWN * self.tests[test].seconds + spare)
            for test in self.tests
            if test in wanted
        }
        return Job(limits, max_failures)

    def verdict(self, report: Report) -> Verdict:
        failures = {
            test: result.failure
            or Failure(error="NotRun", message=f"The test is {result.outcome}.")
            for test, result in report.results.items()
            if result.outcome != "passed"
        }
        replaced = [name for name in report.ending.replaced if name not in self.patched]
        tampering = f"replaces `{replaced[0]}`, which the tests rely on" if replaced else None
        return Verdict(failures, report.ending.problem or tampering)

    def run(self, edits: Edits, tests: Iterable[str], max_failures: int | None = None) -> Report:
        return self.runner.run(self.job(tests, max_failures), edits)

    def _run_on(self, job: Job, edits: Edits) -> Report:
        """It goes on after a test that hangs or ends its process."""
        whole, left = Report(), dict(job.tests)
        while left:
            report = self.runner.run(replace(job, tests=left), edits)
            whole.results |= report.results
            if not whole.ending.problem:
                whole.ending = report.ending
            if not report.results:
                break
            left = {test: limit for test, limit in left.items() if test not in report.results}
        return whole

    def every_failure(self, edits: Edits, tests: Iterable[str]) -> Verdict:
        return self.verdict(self._run_on(self.job(tests), edits))
