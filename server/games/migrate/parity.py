"""Parity tests: does a patch make the right calls, and give what the old code gave?"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from sparring.server.functions.compare import literal, same, show
from sparring.server.games.migrate.sdk import UNITS
from sparring.server.games.migrate.sdks import BY_MODULE
from sparring.server.games.migrate.service import PAGE_SIZE, Answer, Mismatch, Scenario, Service
from sparring.server.games.migrate.tasks import Migration
from sparring.server.sandbox import Limits, Sandbox

MAX_CALLS = 10

# A right patch takes a few milliseconds, and an endless one takes all that it is given.
_CPU_SECONDS = 0.1
_PROXY = Path(__file__).with_name("proxy.py").read_text(encoding="utf-8")


class _Report(BaseModel):
    """What the proxy says of one run. The patch shares its process, so none of it is trusted."""

    calls: list[tuple[list[str], list[Any], dict[str, Any]]] = Field(max_length=MAX_CALLS + 1)
    result: Any = None
    raised: str | None = None


@dataclass
class Test:
    """`problem` is None once it has passed."""

    scenario: Scenario
    problem: str | None = "it was not run"
    done: bool = False
    services: dict[str, Service] = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)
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


def _advance(test: Test, raw: object, job: Migration, approved: Collection[str]) -> None:
    """Answer the patch's newest call, or judge its result. Raises Mismatch."""
    try:
        report = _Report.model_validate(raw)
    except ValidationError:
        raise Mismatch("the patch broke the test") from None
    known = len(test.calls)
    if list(map(literal, report.calls[:known])) != test.calls:
        raise Mismatch("the patch makes different calls each time")
    if len(report.calls) > known:
        path, args, kwargs = report.calls[known]
        module = path[0] if path else ""
        if module not in approved:
            raise Mismatch(f"{job.old.module} is cut off")
        if known == MAX_CALLS:
            raise Mismatch(f"it makes more than {MAX_CALLS} calls")
        sdk, domain = BY_MODULE[module]
        if domain != job.domain:
            raise Mismatch(f"{module} is for {domain.name}, not {job.domain.name}")
        service = test.services.setdefault(module, Service(sdk, domain, test.scenario))
        test.answers.append(service.answer(path[1:], args, kwargs))
        test.calls.append(literal(report.calls[known]))
        return
    if report.raised is not None:
        raise Mismatch(f"it raises {' '.join(report.raised.split())!a:.120}")
    if len(test.services) > 1:
        raise Mismatch("it uses more than one SDK")
    if not any(service.operations for service in test.services.values()):
        raise Mismatch("it makes no call")
    if not same(test.scenario.expected, report.result):
        raise Mismatch(f"it returns {show(report.result):.60}, not {show(test.scenario.expected)}")
    test.problem, test.done = None, True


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
    tests = [Test(scenario) for _ in range(rounds) for scenario in _scenarios(job, rng)]
    limits = Limits(cpu_seconds=_CPU_SECONDS * rounds)
    modules = [BY_MODULE[module][0] for module in (job.old.module, *approved)]
    errors = {sdk.module: sdk.exception for sdk in modules}
    while running := [test for test in tests if not test.done]:
        name = job.application.name
        inputs = [(patch, name, test.scenario.arguments, errors, test.answers) for test in running]
        run = sandbox.run(_PROXY, "run_patch", inputs, limits)
        if run.failure:
            for test in running:
                test.problem = f"the code {run.failure}"
            return tests, True
        for test, raw in zip(running, run.results, strict=True):
            try:
                _advance(test, raw, job, approved)
            except Mismatch as mismatch:
                test.problem, test.done = str(mismatch), True
    return tests, False
