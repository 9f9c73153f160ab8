import shlex
from pathlib import Path
from string import Template
from typing import Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.errors import UsageError
from sparring.files import check_destination, write_whole

_TEMPLATES = Path(__file__).with_name("new_game_files")


def _check_name(name: str) -> None:
    from sparring.server.games.registry import check_name
    from sparring.server.games.support.game import SupportGame
    from sparring.server.games.support.openers import Openers
    from sparring.server.http.api import api_app, route_names
    from sparring.server.http.limits import Access

    check_name(name)
    # The routes are the same for every game, and this one needs no sandbox.
    if name in route_names(api_app([SupportGame(Openers([]))], Access())):
        raise UsageError(f"the name {name!r} is taken by a route of the server")


def new_game(
    name: Annotated[str, Argument(help="The game's name, such as countdown.")],
    out: Annotated[
        Path | None, Option("--output", "-o", help="The folder to create. NAME by default.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Write a small working game, as a plug-in package of its own."""
    _check_name(name)
    folder, word = out or Path(name), name.replace("-", "_")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} already exists: choose another folder with -o")
    module = f"sparring_{word}"
    values = {"name": name, "module": module, "game_class": f"{word.title().replace('_', '')}Game"}
    files = {"game.py": f"{module}.py", "test_game.py": f"test_{word}.py"}
    files["pyproject.toml"] = "pyproject.toml"
    for source, target in files.items():
        check_destination(folder / target, force=False)
        template = Template((_TEMPLATES / f"{source}.txt").read_text(encoding="utf-8"))
        write_whole(folder / target, template.substitute(values))
    if as_json:
        output.print_json({"folder": str(folder), "files": list(files.values())})
    else:
        output.say(f"Wrote {', '.join(files.values())} in {folder}.")
        output.say(
            f"Install it beside Sparring: pip install -e {shlex.quote(str(folder.absolute()))}"
        )
    output.suggest("play", name, as_json=as_json)
