"""A surveyed repository's tests: which of them an edit can affect, and the verdict on it."""

import ast
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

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
    """

    tests: list[Test]
    test_files: list[str]
    dropped: dict[str, str]
    reach: dict[str, list[int]]
    on_import: list[str]
    patched: list[str]
    collection_seconds: float


@dataclass(frozen=True)
class Verdict:
    """`failures` has each test that did not pass. `problem` completes "The code ..."."""

    failures: dict[str, Failure]
    problem: str | None = None

    @property
    def passed(self) -> bool:
        return not self.failures and self.problem is None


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
        self, repository: Repository, survey: Survey, interpreter: Interpreter, pool: Pool
    ) -> None:
        self.survey, self.repository = survey, repository
        self.tests = {test.id: test for test in survey.tests}
        self.patched = set(survey.patched)
        limit = SLOWDOWN * (survey.collection_seconds + SPARE_SECONDS)
        self.runner = Runner(self.repository, interpreter, pool, survey.on_import, limit)

    def reaching(self, function: str) -> list[str]:
        return [self.survey.tests[at].id for at in self.survey.reach.get(function, ())]

    def affected(self, edits: Edits, also_changed: Collection[str] = ()) -> set[str]:
        """The tests whose outcome the edits can change, or a change to the functions named."""
        pairs = difference(self.repository, edits).functions
        if not self.runner.can_stay_warm(edits) or any(
            _shared_writes(old.snippet) != _shared_writes(new.snippet) for old, new in pairs
        ):
            return set(self.tests)
        names = {*also_changed, *(old.name for old, _ in pairs)}
        files = {ANY_FILE, *edits, *(name.partition("::")[0] for name in names)}
        reading = (test.id for test in self.survey.tests if not files.isdisjoint(test.reads))
        return {*reading, *(test for name in names for test in self.reaching(name))}

    def job(
        self, tests: Iterable[str], max_failures: int | None = None, patience: float = 1.0
    ) -> Job:
        """In the suite's order, and with the tests that they need before them."""
        wanted = {one for test in tests for one in (test, *self.tests[test].after)}
        limits = {
            test.id: patience * (SLOWDOWN * test.seconds + SPARE_SECONDS)
            for test in self.survey.tests
            if test.id in wanted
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

    def every_failure(self, edits: Edits, tests: Iterable[str]) -> Verdict:
        """It goes on after a test that hangs or ends its process."""
        whole, left = Report(), set(tests)
        while left:
            report = self.run(edits, left)
            whole.results |= report.results
            whole.ending = report.ending if not whole.ending.problem else whole.ending
            left = left - set(report.results) if not left.isdisjoint(report.results) else set()
        return self.verdict(whole)
