"""The server's side of a simulated SDK: it checks each call of one test, and makes the reply."""

from dataclasses import dataclass, field
from typing import Any

from sparring.server.functions.compare import Tolerance, same, show
from sparring.server.games.migrate.sdk import UNITS, Domain, Sdk

PAGE_SIZE = 2

_CONVERSION = Tolerance(relative=1e-12)

# What the proxy is told to do: return a `value`, return a `client`, `raise`, or `stop`.
Answer = tuple[str, Any]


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


def _check(method: str, given: dict[str, Any], wanted: dict[str, Any]) -> None:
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
            _check(sdk.setup_name, {"key": args[0] if args else None}, {"key": key})
            self._set_up = True
            return "value", None
        if sdk.style == "client" and path == [sdk.setup_name]:
            keyword = sdk.setup.partition("(")[2].rstrip(")").partition("=")[0]
            given = {keyword: args[0]} if len(args) == 1 and not kwargs else kwargs
            _check(sdk.setup_name, given, {keyword: key})
            self._set_up = True
            return "client", None
        method, keywords = sdk.operation(self.scenario.listing)
        if path != [sdk.setup_name, "()"] * (sdk.style == "client") + method.split("."):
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
        _check(method, given, wanted | dict(zip(keywords, values, strict=True)))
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
        _check(method, given, wanted | {keywords[0]: self.scenario.inputs[0]})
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
