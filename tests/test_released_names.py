"""Every name that release 2f3864c defined still imports, and takes the arguments that it took."""

import inspect
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

RELEASED = (Path(__file__).parent / "fixtures/released-names.txt").read_text().splitlines()


def problem(module, entry):
    path, is_callable, listed = entry.removesuffix(")").partition("(")
    try:
        found = reduce(getattr, path.split("."), module)
    except AttributeError:
        return "is gone"
    if not is_callable:
        return None
    by_position, _, by_name = (list(filter(None, p.split(","))) for p in listed.partition("*"))
    signature = inspect.signature(found)
    try:
        signature.bind(*by_position, **dict.fromkeys(by_name))
    except TypeError as error:
        return str(error)
    kept = [p.name for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
    is_inherited = not getattr(found, "__module__", "").startswith("sparring")
    return (
        None if is_inherited or kept[: len(by_position)] == by_position else "renamed an argument"
    )


def test_every_released_name_still_works():
    problems = {}
    for name, *entries in map(str.split, RELEASED):
        if name == "sparring.server.ray_app" and not find_spec("ray"):
            assert find_spec(name)
            continue
        module = import_module(name)
        problems |= {f"{name}.{e}": text for e in entries if (text := problem(module, e))}
    assert len(RELEASED) > 150 and problems == {}


def test_a_moved_module_is_the_new_one_so_that_patches_reach_it():
    from sparring.training import runs
    from sparring.training.store import run_folder

    assert runs is run_folder


def test_nothing_but_the_package_root_mentions_compat(root):
    files = [f for p in ("cli", "client", "server", "training") for f in (root / p).rglob("*.py")]
    assert len(files) > 150 and not [f for f in files if "sparring.compat" in f.read_text()]
