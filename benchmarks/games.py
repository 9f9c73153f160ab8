"""What each game costs the server, what its catalogue costs, and what it uses while idle.

    python benchmarks/games.py [--release FOLDER]

An episode replays the teacher's moves over the websocket. As in a GRPO group, eight share a reset,
and each has a comment of its own in its code. FOLDER holds another version of the package, as
`FOLDER/sparring`, to measure in the same run.
"""

import asyncio
import json
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from statistics import median
from typing import Any

import httpx
import psutil
import serving
from websockets.asyncio.client import connect

GAMES = ("debug", "sleuth", "migrate", "support")
_RESETS, _GROUP, _CONNECTIONS, _ROUNDS = 24, 8, 16, 3
_comments = count()

Script = tuple[dict[str, Any], list[str]]


def cpu_seconds(pid: int) -> float:
    """Of the server and its sandbox, whose ended children are counted in their parent's times."""
    server = psutil.Process(pid)
    return float(sum(sum(one.cpu_times()[:4]) for one in [server, *server.children()]))


def scripts(url: str, game: str, seeds: range) -> list[Script]:
    """The teacher's moves, on the same tasks in every round, and with seeds that are new."""
    bodies = ({"player": "teacher", "index": 7 * (n % _RESETS), "seed": n} for n in seeds)
    played = (httpx.post(f"{url}/{game}/episodes", json=body, timeout=60).json() for body in bodies)
    return [(one["options"], [turn["reply"] for turn in one["turns"]]) for one in played]


async def _connection(address: str, episodes: Iterator[Script]) -> None:
    async with connect(address, proxy=None, ping_interval=None) as socket:
        for options, replies in episodes:
            await socket.send(serving.reset_message(**options))
            answer = await socket.recv()
            for reply in replies:
                await socket.send(
                    serving.step_message(reply.replace("\n```", f"  # {next(_comments)}\n```"))
                )
                answer = await socket.recv()
            assert any(json.loads(answer)["data"]["observation"]["success"].values())


async def play(url: str, game: str, played: list[Script]) -> None:
    episodes = (script for script in played for _ in range(_GROUP))
    address = f"{url.replace('http', 'ws')}/{game}/ws"
    await asyncio.gather(*(_connection(address, episodes) for _ in range(_CONNECTIONS)))


def episode_costs(url: str, pid: int, game: str, played: list[Script]) -> tuple[float, float]:
    """Milliseconds of the server's CPU for an episode, and episodes a second."""
    before, start = cpu_seconds(pid), time.perf_counter()
    asyncio.run(play(url, game, played))
    episodes = len(played) * _GROUP
    return 1000 * (cpu_seconds(pid) - before) / episodes, episodes / (time.perf_counter() - start)


def catalog_cost(url: str, pid: int) -> float:
    with httpx.Client() as client:
        client.get(f"{url}/debug/catalog", timeout=60)
        before = cpu_seconds(pid)
        for _ in range(50):
            client.get(f"{url}/debug/catalog")
    return 1000 * (cpu_seconds(pid) - before) / 50


def idle_share(pid: int) -> float:
    before = cpu_seconds(pid)
    time.sleep(10)
    return (cpu_seconds(pid) - before) / 10


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="FOLDER")
    versions = {"now": None} | ({"release": f} if (f := parser.parse_args().release) else {})
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(serving.server("--tasks=builtin", package_in=folder))
            for name, folder in versions.items()
        }
        for name, (url, pid) in servers.items():
            print(f"{name}: the catalogue takes {catalog_cost(url, pid):.1f} ms of CPU")
            print(f"{name}: idle, it uses {idle_share(pid):.1%} of a core")
        for game in GAMES:
            costs: dict[str, list[tuple[float, float]]] = {name: [] for name in servers}
            for start in range(0, _ROUNDS * _RESETS, _RESETS):
                for name, (url, pid) in servers.items():
                    played = scripts(url, game, range(start, start + _RESETS))
                    costs[name].append(episode_costs(url, pid, game, played))
            for name, rounds in costs.items():
                cost, rate = map(median, zip(*rounds, strict=True))
                print(f"{game}, {name}: {cost:.1f} ms of CPU an episode, {rate:.0f} episodes/s")


if __name__ == "__main__":
    main()
