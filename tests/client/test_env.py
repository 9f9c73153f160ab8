import asyncio
import threading
import time

import pytest

from sparring import Action, SparringEnv, SparringError, UsageError
from sparring.server.http import routes


def test_it_is_typed_and_works_with_asyncio(url):
    async def play():
        async with SparringEnv(f"{url}/debug") as env:
            with pytest.raises(UsageError, match=r"^unknown task_id 'nope'"):
                await env.reset(task_id="nope")
            await env.reset(task_id="gcd", max_turns=1)
            return await env.step(Action(message="")), await env.state()

    result, state = asyncio.run(play())
    assert (result.observation.reward, result.observation.outcome) == (-0.1, "not_fixed")
    assert state.done


def test_it_waits_for_a_server_that_is_still_starting(game, serving, port):
    finished = threading.Event()

    def start_late():
        time.sleep(0.7)
        with serving(game, port):
            finished.wait()

    thread = threading.Thread(target=start_late)
    thread.start()
    try:
        with SparringEnv(f"http://127.0.0.1:{port}/debug") as env:
            assert env.reset(task_id="gcd").observation.role == "solver"
    finally:
        finished.set()
        thread.join()


def test_it_replays_the_episode_after_a_restart(game, serving, port):
    env = SparringEnv(f"http://127.0.0.1:{port}/debug")
    with serving(game, port):
        env.reset()
        before = env.step(Action(message="first")).observation
    with serving(game, port):
        after = env.step(Action(message="second")).observation
        env.close()
    assert after.turn == 2
    assert after.messages[:-2] == before.messages


def test_it_waits_for_a_place_on_a_full_server(game, serving, monkeypatch):
    monkeypatch.setattr(routes, "MAX_SESSIONS", 1)
    with serving(game) as url, SparringEnv(url) as first:
        first.reset()
        with (
            SparringEnv(url, wait_seconds=0.2) as hasty,
            pytest.raises(SparringError, match="capacity"),
        ):
            hasty.reset()
        threading.Timer(0.5, first.disconnect).start()
        with SparringEnv(url) as patient:
            assert patient.reset().observation.turn == 0
