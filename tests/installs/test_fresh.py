"""Installs into fresh environments. They take minutes, so `make installs` runs them, and not CI."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import pytest
import tiny_repo

from sparring import Space
from sparring.client.hub.deploy import image_files
from sparring.shipped import shipped_adapters

pytestmark = pytest.mark.installs
GAMES = ("debug", "sleuth", "migrate", "support")


@contextmanager
def running(command, url, **how):
    with subprocess.Popen(command, **how) as server:
        try:
            Space(url, 180).check_health()
            yield server
        finally:
            server.terminate()


def plays_every_game(url, *more):
    for game, tools in product([*GAMES, *more], (False, True)):
        (episode,) = Space(url).episodes(game, "teacher", [{"seed": 1, "tools": tools}])
        assert episode.success[episode.options["role"]]
        assert Space(url).reset(game, episode.options) == episode.options


@pytest.fixture(params=["wheel", "git"])
def origin(request, root, tmp_path):
    """Both are of the last commit."""
    git = f"git+file://localhost{root}"
    if request.param == "git":
        return git
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, git], check=True
    )
    return next(tmp_path.glob("*.whl")).as_uri()


def test_it_serves_takes_the_tutorials_game_and_with_the_extra_trains(
    origin, root, install, tiny_model, port, tmp_path
):
    url, commands = f"http://127.0.0.1:{port}", install(f"sparring @ {origin}")
    script = re.search(r"```sh\n(.*?)```", (root / "docs/new-game.md").read_text(), re.DOTALL)[1]
    variables = os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"}
    out = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=variables, text=True)
    assert " passed in " in out and "100.0%" in out
    mine = ["mine", tiny_repo.write(tmp_path / "shop"), "-o", "pack", "--limit=8", "--split=train"]
    subprocess.run([commands / "sparring", *mine], cwd=tmp_path, check=True)
    serve = [commands / "sparring", "serve", f"--port={port}", "--tasks=builtin", "--tasks=pack"]
    with running(serve, url, cwd=tmp_path):
        plays_every_game(url, "repair")
        assert Space(url).game("countdown")
        install(f"sparring[train] @ {origin}")
        small = [f"--set={size}" for size in ("sft_steps=2", "grpo_steps=1", "eval_episodes=2")]
        train = ["train", "sleuth", "--env-url", url, "--model", tiny_model, "-o", "run", *small]
        subprocess.run([commands / "sparring", *train], cwd=tmp_path, check=True)
    assert (tmp_path / "run/adapters/sleuth/adapter_model.safetensors").exists()


def test_the_dockerfiles_steps_work_on_what_deploy_uploads(port):
    """They build and install a wheel, without torch. As root, they are run as `nobody`."""
    with TemporaryDirectory() as folder:
        home, files = Path(folder), image_files()
        for name, content in files.items():
            (home / "app" / name).parent.mkdir(parents=True, exist_ok=True)
            (home / "app" / name).write_bytes(content)
        user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
        for path in [home, *home.rglob("*")] if user else ():
            shutil.chown(path, 65534, 65534)
        docker = files["Dockerfile"].decode().replace("/home/user", folder)
        # Root's own interpreter may be in a folder that no other user can enter.
        (home / "python").symlink_to("/usr/bin/python3" if user else sys.executable)
        search = f"{folder}/venv/bin:{folder}:{os.defpath}"
        variables = os.environ | {"HOME": folder, "PATH": search, "SPARRING_PORT": str(port)}
        how = {"cwd": home / "app", "env": variables, **user}
        subprocess.run(re.findall(r"^RUN (.*)", docker, re.M)[-1], shell=True, check=True, **how)
        assert not list(home.glob("venv/lib/*/site-packages/torch"))
        url, start = f"http://127.0.0.1:{port}", time.monotonic()
        with running(json.loads(re.search(r"^CMD (.*)", docker, re.M)[1]), url, **how) as server:
            seconds = time.monotonic() - start
            assert "Watch an episode" in httpx.get(url, timeout=60).text
            plays_every_game(url)
            assert Space(url).adapters() == [adapter.info for adapter in shipped_adapters()]
            family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(True)]
            megabytes = sum(process.memory_info().rss for process in family) >> 20
            print(f"Healthy after {seconds:.1f} s. Idle at {megabytes} MB, summed over processes.")
            assert megabytes < 400


def test_an_openenv_core_client_plays_every_game(install, url, space):
    script = """
import json, sys
from openenv.core import GenericEnvClient
for game, options, replies in json.load(sys.stdin):
    with GenericEnvClient(base_url=f"{sys.argv[1]}/{game}").sync() as env:
        env.reset(**options)
        print(sum(env.step({"message": reply}).reward for reply in replies))
"""
    taught = [space.episodes(game, "teacher", [{"seed": 1}])[0] for game in GAMES]
    moves = [[e.game, e.options, [turn.reply for turn in e.turns]] for e in taught]
    python = install("openenv-core==0.3.0", pinned=False) / "python"
    out = subprocess.check_output(
        [python, "-I", "-c", script, url], input=json.dumps(moves), text=True
    )
    assert list(map(float, out.split())) == [e.returns[e.options["role"]] for e in taught]
