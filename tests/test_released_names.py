"""Every name that release 2f3864c defined still imports, and takes the arguments that it took."""

import inspect
import json
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import toy

from sparring import Space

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


def test_a_program_written_for_the_released_trainer_still_trains(serving, tmp_path):
    from sparring.client.policies.decoding import sample
    from sparring.client.policies.local import LocalPolicy, load_model
    from sparring.training.adapters import RoleAdapters
    from sparring.training.grpo import Rollouts, reinforce, run_grpo
    from sparring.training.settings import Settings, preset_for
    from sparring.training.sft import tokenised, warm_up

    base, tokenizer = load_model(toy.save_model(tmp_path))
    model = RoleAdapters(base, tokenizer, 4, ["driver"]).model
    values = preset_for("cpu", "sleuth", "multi-turn", "sleuth")
    assert (values["sft_steps"], values["eval_episodes"]) == (300, 100)
    chosen = Settings(**values | {"sft_steps": 2, "group_size": 128}, game="taught", role="driver")
    resets, rows = [{"task_id": "a b c red"}] * 4, []
    with serving(toy.TaughtLightsGame()) as url:
        space = Space(url)
        (turn,) = space.episodes("taught", "teacher", resets[:1])[0].turns
        assert tokenizer.decode(tokenised(tokenizer, turn)["labels"][-2:]) == "stop <end>"
        warm_up(model, tokenizer, [turn] * 2, chosen, lambda _, row: rows.append(row["loss"]))
        reinforce(model, tokenizer, space, resets, chosen, lambda _, row, __: rows.append(row))
        rollouts = Rollouts(space, chosen, LocalPolicy(model, tokenizer, 1.0, 2))
        prompts = list(map(json.dumps, resets))
        run_grpo(model, tokenizer, rollouts, prompts, chosen, 128, 2, lambda _, r: rows.append(r))
    assert rows[1] < rows[0] and len(rows) == 6
    assert all(any(row["grad_norm"] for row in steps) for steps in (rows[2:4], rows[4:]))
    assert len(rollouts.episodes) == 256 and rollouts.metrics()["group_sizes"] == [128, 128]
    memory = {}
    sample(model, [[4, 5]], 1, 0, [], memory)
    assert sample(model, [[4, 5, 6]], 3, 0, [], memory) == sample(model, [[4, 5, 6]], 3, 0, [])


def test_the_released_proxy_still_answers_a_patch_from_a_list():
    from sparring.server.games.migrate.proxy import run_patch

    patch = "import some_sdk\ndef f(x):\n    return some_sdk.get(x)"
    asked = [[["some_sdk", "get"], [1], {}]]
    assert run_patch(patch, "f", [1], {"some_sdk": ""}, []) == {
        "calls": asked,
        "raised": "Unanswered: ",
    }
    assert run_patch(patch, "f", [1], {"some_sdk": ""}, [["value", 7]]) == {
        "calls": asked,
        "result": 7,
    }
