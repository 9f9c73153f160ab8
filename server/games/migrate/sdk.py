"""How a domain and a simulated SDK are described, and the reference that approval shows."""

from dataclasses import dataclass
from typing import Literal

# How many of its domain's smaller unit each unit is.
UNITS = {
    "cents": 1,
    "dollars": 100,
    "metres": 1,
    "kilometres": 1000,
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "grams": 1,
    "kilograms": 1000,
}

Reference = dict[str, str]


@dataclass(frozen=True)
class Domain:
    """Its action takes `inputs`, the last a quantity, and gives one `result`.

    Its listing takes the first input, and gives the results so far, page by page.
    """

    name: str
    inputs: tuple[str, ...]
    result: str
    verbs: tuple[str, ...]


@dataclass(frozen=True)
class Sdk:
    """Each field is written as the reference shows it.

    `setup` makes a client (`Client(token=key)`, `connect(key)`), sets an attribute of the module
    (`api_key = key`), or is an argument of every call (`token=key`). `action` has one keyword for
    each of the domain's inputs, in order. `result` is a path into the reply, with dots. `error` is
    an exception's name, or `field=value` in the reply. `listing` has the first input's keyword and
    the paging keyword, and `page` the reply's fields for the items and for what comes next.
    """

    module: str
    setup: str
    action: str
    unit: str
    result: str
    error: str
    listing: str
    paging: Literal["cursor", "number", "offset"]
    page: str
    held_out: bool = False

    @property
    def style(self) -> Literal["client", "attribute", "argument"]:
        return "client" if "(" in self.setup else "attribute" if " = " in self.setup else "argument"

    @property
    def setup_name(self) -> str:
        """The client's maker, the attribute or the keyword."""
        return self.setup.replace("(", "=").partition("=")[0].strip()

    @property
    def result_path(self) -> list[str | int]:
        return [int(step) if step.isdigit() else step for step in self.result.split(".")]

    @property
    def exception(self) -> str:
        """The name of what a refusal raises, if it raises."""
        return "" if "=" in self.error else self.error

    @property
    def error_flag(self) -> dict[str, str]:
        """What a refusal returns, if it does not raise."""
        field, _, value = self.error.partition("=")
        return {field: value} if value else {}

    @property
    def page_fields(self) -> list[str]:
        return self.page.split(", ")

    def operation(self, listing: bool) -> tuple[str, list[str]]:
        """The method's dotted name, and its keywords."""
        method, _, keywords = (self.listing if listing else self.action).partition("(")
        return method, keywords.rstrip(")").split(", ")


def _paging(sdk: Sdk) -> str:
    keyword, following = sdk.operation(True)[1][1], f'reply["{sdk.page_fields[1]}"]'
    return {
        "cursor": f"pass {keyword}=None, then {following}, until that is None",
        "number": f"pass {keyword}=1, 2, ... while {following}",
        "offset": f"pass {keyword}=the count so far, until it reaches {following}",
    }[sdk.paging]


def reference(sdk: Sdk, domain: Domain, listing: bool, errors: bool) -> Reference:
    """The part of an SDK's manual that one job needs, always in this form."""
    method, keywords = sdk.operation(listing)
    inputs = domain.inputs[:1] if listing else domain.inputs
    arguments = [f"{keyword}={name}" for keyword, name in zip(keywords, inputs, strict=False)]
    if sdk.style == "argument":
        arguments.insert(0, sdk.setup)
    setups = {
        "client": f"client = {sdk.module}.{sdk.setup}",
        "attribute": f"{sdk.module}.{sdk.setup}",
        "argument": "none",
    }
    lines = {
        "sdk": sdk.module,
        "set-up": setups[sdk.style],
        "call": f"{'client' if sdk.style == 'client' else sdk.module}.{method}",
        "arguments": ", ".join(arguments),
    }
    if listing:
        return lines | {"reply": f'reply["{sdk.page_fields[0]}"]', "paging": _paging(sdk)}
    path = "".join(f"[{step!r}]" for step in sdk.result_path).replace("'", '"')
    lines |= {"units": f"{inputs[-1]} in {sdk.unit}", "reply": f"reply{path}"}
    if errors:
        flags = (f'reply.get("{field}") == "{value}"' for field, value in sdk.error_flag.items())
        lines["errors"] = next(flags, f"raises {sdk.module}.{sdk.exception}")
    return lines
