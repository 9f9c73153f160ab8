"""Parity tests: does a patch make the right calls, and give what the old code gave?"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from sparring.server.functions.compare import literal, same, show
from sparring.server.games.migrate.sdk import UNITS
from sparring.server.games.migrate.sdks import BY_MODULE, SDKS
from sparring.server.games.migrate.service import PAGE_SIZE, Answer, Mismatch, Scenario, Service
from sparring.server.games.migrate.tasks import Migration
from sparring.server.sandbox import Limits, Sandbox

MAX_CALLS = 10

# A right patch takes a few milliseconds, and an endless one takes all that it is given.
_LIMITS = Limits(cpu_seconds=0.1)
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


def _scenarios(job: Migration, rng: Random) -> Iterator[Scenario]:
    app, domain = job.application, job.domain
    largest = max(UNITS[sdk.unit] for sdk in SDKS[domain])

    def word() -> str:
        return "".join(rng.choices(ascii_lowercase, k=7))

    if app.is_listing:
        cases = {"no items": 0, "one page": PAGE_SIZE, "three pages": 2 * PAGE_SIZE + 1}
    else:
        cases = {"first call": 1, "second call": 1, "refusal" if app.forgiving else "third call": 1}
    for name, count in cases.items():
        # Spaces and both cases, so that the application's own preparation shows.
        values: dict[str, Any] = {text: f" {word().title()}" for text in domain.inputs[:-1]}
        quantity, refused = largest * rng.randint(2, 500), name == "refusal"
        first, *others = values.values()
        inputs = [job.prepare(first), *others, quantity]
        values |= {"key": word(), app.quantity: quantity // UNITS.get(app.unit, 1)}
        results = [word() for _ in range(count)]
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
    job: Migration, patch: str, approved: Collection[str], sandbox: Sandbox, rng: Random
) -> tuple[list[Test], bool]:
    """The tests, and whether the sandbox had to stop the patch.

    A reply reaches the sandbox only after the call that earns it has been checked.
    """
    tests = [Test(scenario) for scenario in _scenarios(job, rng)]
    modules = [BY_MODULE[module][0] for module in (job.old.module, *approved)]
    errors = {sdk.module: sdk.exception for sdk in modules}
    while running := [test for test in tests if not test.done]:
        name = job.application.name
        inputs = [(patch, name, test.scenario.arguments, errors, test.answers) for test in running]
        run = sandbox.run(_PROXY, "run_patch", inputs, _LIMITS)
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
