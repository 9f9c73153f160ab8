"""The application's one function, and its source when it is written against a reference."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparring.server.games.migrate.sdk import UNITS, Reference

# The application's own logic, which a patch must keep: its source, and what that source does.
PREPARATIONS: dict[str, Callable[[str], str]] = {
    "": str,
    "{0} = {0}.strip()": str.strip,
    "{0} = {0}.lower()": str.lower,
    "{0} = {0}.upper()": str.upper,
}
ACTION_ENDINGS: dict[str, Callable[[Any], object]] = {
    "{0}": lambda result: result,
    "{0}.upper()": str.upper,
    "[{0}]": lambda result: [result],
    '{{"ok": {0}}}': lambda result: {"ok": result},
    '"#" + {0}': lambda result: "#" + result,
}
LISTING_ENDINGS: dict[str, Callable[[Any], object]] = {
    "{0}": list,
    "sorted({0})": sorted,
    '", ".join({0})': ", ".join,
    "{0}[::-1]": lambda results: results[::-1],
}


@dataclass(frozen=True)
class Application:
    """`unit` is that of the quantity that it is given. `forgiving` returns None when refused."""

    name: str
    parameters: tuple[str, ...]
    preparation: str
    variable: str
    ending: str
    quantity: str = ""
    unit: str = ""
    forgiving: bool = False

    @property
    def is_listing(self) -> bool:
        return not self.quantity


def _converted(application: Application, reference: Reference) -> str:
    name, _, wanted = reference.get("units", "").partition(" in ")
    if name != application.quantity or application.is_listing:
        return reference["arguments"]
    have, want = UNITS[application.unit], UNITS[wanted]
    change = f" * {have // want}" if have > want else f" / {want // have}" if have < want else ""
    return reference["arguments"] + change


def _action(application: Application, reference: Reference) -> list[str]:
    lines = [f"reply = {reference['call']}({_converted(application, reference)})"]
    error = reference.get("errors", "") if application.forgiving else ""
    if error.startswith("raises "):
        lines = ["try:", f"    {lines[0]}", f"except {error.split()[1]}:", "    return None"]
    elif error:
        lines += [f"if {error}:", "    return None"]
    return [*lines, f"{application.variable} = {reference['reply']}"]


def _listing(application: Application, reference: Reference) -> list[str]:
    keyword, first, following = re.findall(
        r'pass (\w+)=(\w+).*(reply\[".+"\])', reference["paging"]
    )[0]
    found = application.variable
    start, value, done, advance = {
        "None": ("cursor = None", "cursor", f"{following} is None", f"cursor = {following}"),
        "1": ("page = 1", "page", f"not {following}", "page += 1"),
        "the": ("", f"len({found})", f"len({found}) >= {following}", ""),
    }[first]
    loop = [
        f"reply = {reference['call']}({reference['arguments']}, {keyword}={value})",
        f"{found} += {reference['reply']}",
        f"if {done}:",
        "    break",
        advance,
    ]
    return [f"{found} = []", start, "while True:", *(f"    {line}" for line in loop if line)]


def source(application: Application, reference: Reference) -> str:
    body = [
        f"# {application.quantity} in {application.unit}" if application.quantity else "",
        application.preparation,
        "" if reference["set-up"] == "none" else reference["set-up"],
        *(_listing if application.is_listing else _action)(application, reference),
        f"return {application.ending}",
    ]
    head = (
        f"import {reference['sdk']}\ndef {application.name}({', '.join(application.parameters)}):"
    )
    return head + "\n" + textwrap.indent("\n".join(filter(None, body)), "    ")


def read_application(code: str) -> Application:
    """What `source` was given, read back from what it wrote."""

    def find(pattern: str) -> Any:
        return next(iter(re.findall(pattern, code, re.MULTILINE)), "")

    name, parameters = find(r"^def (\w+)\((.*)\):")
    quantity, unit = find(r"# (\w+) in (\w+)") or ("", "")
    return Application(
        name,
        tuple(parameters.split(", ")),
        find(r"^    (\w+ = \w+\.(?:strip|lower|upper)\(\))$"),
        find(r"^ +(\w+) \+= reply\[") or find(r"^    (\w+) = reply\["),
        find(r"^    return (.*)$"),
        quantity,
        unit,
        forgiving="return None" in code,
    )
