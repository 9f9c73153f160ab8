"""Pins the names in docs/api.md, the flags and the routes. The pinned file may only grow."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import typer
from toy import LightsGame

from sparring.cli.main import app
from sparring.server.http.api import api_app
from sparring.server.http.limits import Access

ROOT = Path(__file__).parents[1]


def python_api():
    page = (ROOT / "docs/api.md").read_text()
    for module, names in re.findall(r"^\| `(sparring[\w.]*)` \| (.*?) \|", page, re.M):
        for name in re.findall(r"`(\w+)`", names):
            found = getattr(import_module(module), name)
            has_signature = callable(found) and getattr(found, "__module__", "") != "builtins"
            is_error = inspect.isclass(found) and issubclass(found, Exception)
            taken = inspect.signature(found).parameters if has_signature and not is_error else []
            yield f"{module}.{name}", list(taken)


def surface():
    commands = typer.main.get_command(app).commands
    flags = {
        f"sparring:{name}": [flag for option in command.params for flag in option.opts]
        for name, command in commands.items()
    }
    routes = {}
    for route in api_app([LightsGame()], Access()).routes:
        routes.setdefault(f"route:{route.path}", []).extend(sorted(getattr(route, "methods", [])))
    return dict(python_api()) | flags | routes


def test_the_public_surface_is_the_pinned_one():
    lines = (ROOT / "tests/fixtures/public-api.txt").read_text().splitlines()
    assert surface() == {name: rest for name, *rest in map(str.split, lines)}


def test_every_import_that_a_release_has_shown_still_works():
    """From its manual, notebooks, examples and generated scripts."""
    for path in (ROOT / "tests/fixtures/documented-imports.txt").read_text().split():
        module, _, name = path.rpartition(".")
        exec(f"from {module} import {name}", {})
