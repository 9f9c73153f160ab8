"""Whatever happens to the server on the way, the results are those of an undisturbed run."""

import json
import logging
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import proxy
import psutil
import pytest
from websockets.sync.client import connect

from sparring import Space, play_episodes
from sparring.client.policies.base import Reply
from sparring.client.tasks import draw_episodes
from sparring.server.functions.grading import run_submission
from sparring.server.functions.task import Case, Function
from sparring.server.http.limits import Access

ROW = {"entry_point": "f", "code": "def f(x: int) -> int:\n    return 3 * x + 1", "split": "train"}


@dataclass
class Interrupted:
    """It plays the teacher's reply second, and `disturb` runs between the two."""

    space: Space
    disturb: object = None

    def generate(self, requests):
        if not requests[0].episode.turns:
            return [Reply("wait")] * len(requests)
        if self.disturb:
            self.disturb, _ = None, self.disturb()
        return [Reply(self.space.reply("teacher", request.episode)) for request in requests]


def evaluate(space, disturb=None, count=8):
    resets = draw_episodes(space, "debug", "train", count)
    episodes = play_episodes(space, "debug", resets, {"solver": Interrupted(space, disturb)})
    assert all(episode.success.get("solver") for episode in episodes)
    return episodes


def all_ended(processes):
    alive = psutil.wait_procs(processes, timeout=20)[1]
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.slow
def test_a_server_is_killed_in_an_evaluation_and_in_training(launch, port, tiny_model, tmp_path):
    from sparring.training.algorithms.rollouts import GroupPlayer
    from sparring.training.pipeline import train
    from sparring.training.settings import Settings

    servers = [launch(f"--port={port}")]
    space = Space(servers[0].url, 120)

    def restart():
        children = psutil.Process(servers[-1].pid).children(recursive=True)
        servers[-1].kill()
        assert children and all_ended(children)
        starting.submit(lambda: servers.append(launch(f"--port={port}")))

    small = {
        "sft_steps": 1,
        "grpo_steps": 1,
        "group_size": 2,
        "eval_episodes": 2,
        "model": tiny_model,
    }
    small |= {"difficulty": "easy", "easy_reply_tokens": 4, "minutes": None}
    settings = Settings.from_preset("cpu", space.game("debug"), **small)
    with ThreadPoolExecutor(1) as starting, pytest.MonkeyPatch.context() as patch:
        whole = train(space, settings, tmp_path / "whole")
        assert evaluate(space) == evaluate(space, restart)
        play = GroupPlayer.play
        patch.setattr(GroupPlayer, "play", lambda *given: restart() or play(*given))
        cut = train(space, settings, tmp_path / "cut")
    assert len(servers) == 3 and cut.evaluations() == whole.evaluations()
    assert list(cut.rows("episodes.jsonl")) == list(whole.rows("episodes.jsonl"))


@pytest.mark.slow
def test_a_proxy_that_wakes_slowly_and_drops_connections(url, space, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sparring"), "propagate", True)
    caplog.set_level(logging.INFO, "sparring")
    with proxy.before(url) as between:
        behind = Space(between.url)
        for call in (lambda: behind.games, lambda: behind.reset("debug", {})):
            between.waking = [200, 500, 503]
            assert call() and not between.waking
        assert "Waiting up to 30 s" in caplog.text
        assert evaluate(behind, between.drop) == evaluate(space)


def test_more_episodes_than_places_are_all_played(game, serving, space):
    with serving(game, access=Access(max_connections=3)) as small:
        assert evaluate(Space(small)) == evaluate(space)


@pytest.mark.slow
def test_workers_share_a_refresh_outlive_a_kill_and_stop_cleanly(launch, tmp_path):
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(json.dumps(ROW | {"task_id": "old"}) + "\n")
    server = launch("--workers=2", f"--tasks={tasks}", SPARRING_TOKEN="s3cret")
    space, headers = Space(server.url, 120, "s3cret"), {"authorization": "Bearer s3cret"}
    workers = [p for p in psutil.Process(server.pid).children() if "spawn_main" in str(p.cmdline())]
    assert len(workers) == 2 and "gradio" in httpx.get(server.url, headers=headers, timeout=60).text

    with tasks.open("a") as file:
        file.write(json.dumps(ROW | {"task_id": "new"}))
    assert space.refresh().added == ["new"]
    for other in workers:
        other.suspend()  # So that its fellow is the one to answer.
        try:
            assert space.reset("debug", {"task_id": "new"})
            assert Space(server.url, 120, "s3cret").has_answer_key()
        finally:
            other.resume()
    expected = evaluate(space)
    counted = 'sparring_episodes_total{game="debug",outcome="fixed"} 8.0'
    assert counted in httpx.get(f"{server.url}/metrics", headers=headers).text
    assert evaluate(space, workers[0].kill) == expected

    address = server.url.replace("http", "ws")
    with connect(f"{address}/ws", additional_headers=headers, proxy=None) as rude:
        rude.send(json.dumps({"type": "reset", "data": {}}))
        rude.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        rude.socket.shutdown(socket.SHUT_RDWR)
    while "starting another" not in server.log():
        time.sleep(0.1)
    children = psutil.Process(server.pid).children(recursive=True)
    server.terminate()
    assert server.wait(30) == 143 and all_ended(children)
    assert "Traceback" not in server.log() and "s3cret" not in server.log()


def test_the_time_limit_follows_the_reference(sandbox):
    def spinning(seconds):
        return (
            "import time\ndef f(x):\n    start = time.process_time()\n"
            f"    while time.process_time() - start < {seconds}: pass\n    return x"
        )

    def failure(reference, submission):
        function = Function("f", spinning(reference), "", ())
        return run_submission(function, [Case((1,), 1)], spinning(submission), "f", sandbox).failure

    assert failure(0, 0.02) is failure(0.02, 0.4) is None
    assert failure(0, 0.4) == "ran out of time"


def test_a_slow_right_answer_gets_its_time_though_another_thread_measured_it(sandbox, monkeypatch):
    code = "import time\ndef f(x):\n    while time.process_time() < 0.25: pass\n    return x"
    function, run = Function("f", code, "", ()), sandbox.run

    def grade():
        return run_submission(function, [Case((1,), 1)], code, "f", sandbox)

    def overtaken(*arguments, **options):
        monkeypatch.setattr(sandbox, "run", run)
        assert grade().results == [1]
        return run(*arguments, **options)

    monkeypatch.setattr(sandbox, "run", overtaken)
    assert grade().results == [1]
