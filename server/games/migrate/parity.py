"""Parity tests: a simulated SDK checks a patch's calls, and its result must be the old code's."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from sparring.server.functions.compare import Tolerance, same, show
from sparring.server.games.migrate.sdk import UNITS, Domain, Sdk
from sparring.server.games.migrate.tasks import Migration
from sparring.server.sandbox import Limits, Sandbox
from sparring.server.sandbox.runner import compiled

PAGE_SIZE = 2

_CONVERSION = Tolerance(relative=1e-12)

# What the proxy is told to do: return a `value`, return a `client`, `raise`, or `stop`.
Answer = tuple[str, Any]

MAX_CALLS = 10

# A right patch takes a few milliseconds, and an endless one takes all that it is given.
_CPU_SECONDS, _RESULT_BYTES = 0.1, 32 << 10
_PROXY = compiled(Path(__file__).with_name("proxy.py").read_text(encoding="utf-8"))
_CALL = TypeAdapter(tuple[int, list[str], list[Any], dict[str, Any]])
_STOP: Answer = ("stop", None)


class Mismatch(Exception):
    """The patch did not do what the old code did. The message says how."""


@dataclass(frozen=True)
class Scenario:
    """One test. `inputs` are what the service should get, with the quantity in the small unit."""

    name: str
    key: str
    arguments: list[Any]
    inputs: list[Any]
    results: list[str]
    expected: object
    listing: bool = False
    refused: bool = False


def _check_arguments(method: str, given: dict[str, Any], wanted: dict[str, Any]) -> None:
    if given.keys() != wanted.keys():
        raise Mismatch(f"{method} takes the keywords {', '.join(wanted)}")
    for keyword, value in wanted.items():
        got = given[keyword]
        # A conversion of units may go through floats, even to a whole number.
        if not same(float(value) if type(value) is int else value, got, _CONVERSION):
            raise Mismatch(f"{method} got {keyword}={show(got):.60}, expected {show(value)}")


@dataclass
class Service:
    sdk: Sdk
    domain: Domain
    scenario: Scenario
    operations: int = 0
    _set_up: bool = False
    _cursors: dict[object, int] = field(default_factory=lambda: {None: 0})

    def answer(self, path: list[str], args: list[Any], kwargs: dict[str, Any]) -> Answer:
        """`path` leads from the module to what was called. Raises Mismatch."""
        sdk, key = self.sdk, self.scenario.key
        if sdk.style == "attribute" and path == [sdk.setup_name, "="]:
            _check_arguments(sdk.setup_name, {"key": args[0] if args else None}, {"key": key})
            self._set_up = True
            return "value", None
        if sdk.style == "client" and path == [sdk.setup_name]:
            keyword = sdk.setup.partition("(")[2].rstrip(")").partition("=")[0]
            given = {keyword: args[0]} if len(args) == 1 and not kwargs else kwargs
            _check_arguments(sdk.setup_name, given, {keyword: key})
            self._set_up = True
            return "client", None
        method, keywords = sdk.operation(self.scenario.listing)
        client = [sdk.setup_name, "()"] if sdk.style == "client" else []
        if path != client + method.split("."):
            called = ".".join([sdk.module, *path]).replace(".()", "()").replace(".=", " =")
            raise Mismatch(f"`{called:.60}` is not in the reference")
        if sdk.style != "argument" and not self._set_up:
            raise Mismatch(f"{method} was called before the set-up")
        if args:
            raise Mismatch(f"{method} takes keyword arguments only")
        self.operations += 1
        wanted: dict[str, Any] = {sdk.setup_name: key} if sdk.style == "argument" else {}
        serve = self._page if self.scenario.listing else self._act
        return serve(method, keywords, dict(kwargs), wanted)

    def _act(
        self, method: str, keywords: list[str], given: dict[str, Any], wanted: dict[str, Any]
    ) -> Answer:
        *texts, quantity = self.scenario.inputs
        size = UNITS[self.sdk.unit]
        values = [*texts, quantity / size if quantity % size else quantity // size]
        _check_arguments(method, given, wanted | dict(zip(keywords, values, strict=True)))
        if self.operations > 1:
            raise Mismatch(f"{method} was called twice")
        if self.scenario.refused:
            return ("raise", "refused") if self.sdk.exception else ("value", self.sdk.error_flag)
        reply: Any = self.scenario.results[0]
        for step in reversed(self.sdk.result_path):
            reply = [reply] if isinstance(step, int) else {step: reply}
        return "value", reply | dict.fromkeys(self.sdk.error_flag, "ok")

    def _page(
        self, method: str, keywords: list[str], given: dict[str, Any], wanted: dict[str, Any]
    ) -> Answer:
        paging, results = self.sdk.paging, self.scenario.results
        position = given.pop(keywords[1], {"cursor": None, "number": 1, "offset": 0}[paging])
        _check_arguments(method, given, wanted | {keywords[0]: self.scenario.inputs[0]})
        start = -1
        if paging == "cursor" and isinstance(position, str | None):
            start = self._cursors.get(position, -1)
        elif paging != "cursor" and type(position) is int:
            start = (position - 1) * PAGE_SIZE if paging == "number" else position
        if start < 0:
            raise Mismatch(f"{method} got {keywords[1]}={show(position):.60}, which is no page")
        end = start + PAGE_SIZE
        cursor = f"after-{results[end - 1]}" if end < len(results) else None
        if cursor:
            self._cursors[cursor] = end
        following = {"cursor": cursor, "number": cursor is not None, "offset": len(results)}
        items, next_field = self.sdk.page_fields
        return "value", {items: results[start:end], next_field: following[paging]}


class _Report(BaseModel):
    """What the proxy says of one test. The patch shares its process, so none of it is trusted."""

    result: Any = None
    raised: str | None = None


@dataclass
class Test:
    """`problem` is None once it has passed."""

    scenario: Scenario
    problem: str | None = "it was not run"
    done: bool = False
    services: dict[str, Service] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)

    @property
    def sdks(self) -> set[str]:
        return set(self.services)


def _word(rng: Random) -> str:
    """In mixed case, so that every way to change its case gives another word."""
    letters = "".join(rng.choices(ascii_lowercase, k=7))
    return letters[:2] + letters[2:4].upper() + letters[4:]


def _quantities(rng: Random) -> list[int]:
    """A small, a middling and a large one, odd and even. No larger unit holds any of them whole."""
    quantities = []
    for low, high, parity in ((2, 100, 1), (1_000, 10_000, 0), (10**6, 10**7, 1)):
        drawn = (rng.randrange(low + parity, high, 2) for _ in count())
        quantities.append(next(n for n in drawn if n % 3 and n % 5))
    return quantities


def _results(size: int, rng: Random) -> list[str]:
    """A long listing is in no order, and repeats an item, so that sorting or a set shows."""
    words = sorted(_word(rng) for _ in range(size))
    return words if size <= PAGE_SIZE else [words[2], words[0], words[2], *words[:2:-1]]


def _scenarios(job: Migration, rng: Random) -> Iterator[Scenario]:
    app, domain = job.application, job.domain
    if app.is_listing:
        cases = {"no items": 0, "one page": PAGE_SIZE, "three pages": 2 * PAGE_SIZE + 1}
    else:
        cases = {"first call": 1, "second call": 1, "refusal" if app.forgiving else "third call": 1}
    for (name, size), quantity in zip(cases.items(), _quantities(rng), strict=True):
        # Spaces around and inside, so that the application's own preparation shows.
        values: dict[str, Any] = {
            text: f" {_word(rng)} {_word(rng)[1:4]} " for text in domain.inputs[:-1]
        }
        first, *others = values.values()
        inputs = [job.prepare(first), *others, quantity * UNITS.get(app.unit, 1)]
        values |= {"key": _word(rng), app.quantity: quantity}
        results, refused = _results(size, rng), name == "refusal"
        expected = None if refused else job.finish(results if app.is_listing else results[0])
        arguments = [values[parameter] for parameter in app.parameters]
        yield Scenario(
            name, values["key"], arguments, inputs, results, expected, app.is_listing, refused
        )


def _answer(test: Test, call: tuple[Any, ...], job: Migration, approved: Collection[str]) -> Answer:
    """Raises Mismatch."""
    path, args, kwargs = call
    module = path[0] if path else ""
    if module not in approved:
        raise Mismatch(f"{job.old.module} is cut off")
    if len(test.answers) == MAX_CALLS:
        raise Mismatch(f"it makes more than {MAX_CALLS} calls")
    sdk, domain = job.sdks[module]
    if domain != job.domain:
        raise Mismatch(f"{module} is for {domain.name}, not {job.domain.name}")
    service = test.services.setdefault(module, Service(sdk, domain, test.scenario))
    test.answers.append(service.answer(path[1:], args, kwargs))
    return test.answers[-1]


def _check_result(test: Test, raw: object) -> None:
    """Raises Mismatch."""
    try:
        report = _Report.model_validate(raw)
    except ValidationError:
        raise Mismatch("the patch broke the test") from None
    if report.raised is not None:
        raise Mismatch(f"it raises {' '.join(report.raised.split())!a:.120}")
    if len(test.services) > 1:
        raise Mismatch("it uses more than one SDK")
    if not any(service.operations for service in test.services.values()):
        raise Mismatch("it makes no call")
    if not same(test.scenario.expected, report.result):
        raise Mismatch(f"it returns {show(report.result):.60}, not {show(test.scenario.expected)}")


@dataclass
class _Services:
    """The server's side of a run. A test ends at its first wrong call, whatever the patch does."""

    job: Migration
    approved: Collection[str]
    tests: list[Test]

    def begin(self) -> None:
        self.tests = [Test(test.scenario) for test in self.tests]

    def answer(self, question: object) -> Answer:
        try:
            number, *call = _CALL.validate_python(question)
            test = self.tests[number]
        except (ValidationError, IndexError):
            return _STOP
        try:
            return _STOP if test.done else _answer(test, tuple(call), self.job, self.approved)
        except Mismatch as mismatch:
            test.problem, test.done = str(mismatch), True
            return _STOP


def run_tests(
    job: Migration,
    patch: str,
    approved: Collection[str],
    sandbox: Sandbox,
    rng: Random,
    rounds: int = 1,
) -> tuple[list[Test], bool]:
    """The tests, and whether the sandbox had to stop the patch.

    A reply reaches the sandbox only after the call that earns it has been checked.
    """
    scenarios = [scenario for _ in range(rounds) for scenario in _scenarios(job, rng)]
    services = _Services(job, approved, list(map(Test, scenarios)))
    limits = Limits(cpu_seconds=_CPU_SECONDS * rounds, result_bytes=_RESULT_BYTES * rounds)
    modules = [job.sdks[module][0] for module in (job.old.module, *approved)]
    errors, name = {sdk.module: sdk.exception for sdk in modules}, job.application.name
    inputs = [(at, patch, name, one.arguments, errors) for at, one in enumerate(scenarios)]
    run = sandbox.run(_PROXY, "run_test", inputs, limits, host=services)
    for at, test in enumerate(services.tests):
        if not test.done:
            try:
                if run.failure:
                    raise Mismatch(f"the code {run.failure}")
                _check_result(test, run.results[at])
                test.problem = None
            except Mismatch as mismatch:
                test.problem = str(mismatch)
            test.done = True
    return services.tests, bool(run.failure)
