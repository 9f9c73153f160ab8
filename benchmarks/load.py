"""The server under load: many connections, endless loops, a long run, and a large bank.

An episode is a reset and one graded step with a distinct answer. As in a GRPO group, eight
episodes share a seed, and so a planted bug. The client shares the machine's cores.
"""

import asyncio
import json
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import psutil
import serving
from websockets.asyncio.client import connect

from sparring.server.games.registry import load_bank
from sparring.server.sandbox import Sandbox

_GROUP = 8
_ENDLESS = f"def {serving.TASK}(numbers):\n    while True:\n        pass"


def footprint(pid: int) -> tuple[float, int]:
    """Megabytes and open files, over all of the server's processes. Shared pages count once."""
    megabytes, files = 0.0, 0
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        try:
            megabytes += process.memory_full_info().pss / 2**20
            files += process.num_fds()
        except psutil.Error:  # A child lives for a millisecond.
            continue
    return megabytes, files


class Load:
    def __init__(self, url: str, pid: int) -> None:
        self._url, self.pid, self._played = url, pid, 0

    async def _connection(self, numbers: Iterator[int], endless: bool, steps: list[float]) -> None:
        address = serving.socket_url(self._url)
        async with connect(address, proxy=None, open_timeout=60, ping_interval=None) as socket:
            for number in numbers:
                loops = endless and number % 100 == 50
                await socket.send(
                    serving.reset_message(task_id=serving.TASK, seed=number // _GROUP, max_turns=1)
                )
                await socket.recv()
                start = time.perf_counter()
                await socket.send(serving.step_message(_ENDLESS if loops else serving.solution()))
                outcome = json.loads(await socket.recv())["data"]["observation"]["outcome"]
                steps.append(1000 * (time.perf_counter() - start))
                if outcome != ("not_fixed" if loops else "fixed"):
                    sys.exit(f"episode {number} was graded wrongly: {outcome}")

    async def play(
        self, connections: int, episodes: int, endless: bool = False
    ) -> dict[str, float]:
        numbers = iter(range(self._played, self._played + episodes))
        self._played += episodes
        steps: list[float] = []
        start, peak = time.perf_counter(), 0.0
        all_done = asyncio.gather(
            *(self._connection(numbers, endless, steps) for _ in range(connections))
        )
        while not (await asyncio.wait([all_done], timeout=2))[0]:
            peak = max(peak, footprint(self.pid)[0])
        await all_done
        return {
            "episodes/s": episodes / (time.perf_counter() - start),
            "median step ms": median(steps),
            "99th percentile ms": quantiles(steps, n=100)[98],
            "peak MB": peak,
        }


async def connections(load: Load) -> None:
    for count in (8, 64, 512):
        figures = await load.play(count, 3000)
        print(f"{count} connections:", *(f"{v:.0f} {name};" for name, v in figures.items()))


async def loops(load: Load) -> None:
    rates: dict[bool, list[float]] = {False: [], True: []}
    for endless in [False, True] * 3:
        rates[endless].append((await load.play(64, 1500, endless))["episodes/s"])
    clean, looping = map(median, rates.values())
    fall = 1 - looping / clean
    print(f"1% endless loops: {looping:.0f} episodes/s against {clean:.0f}, {fall:.1%} less")


async def soak(load: Load) -> None:
    for done in range(5_000, 50_001, 5_000):
        for _ in range(5):  # New connections, so that a leak in each would show.
            await load.play(64, 1_000)
        await asyncio.sleep(0.5)
        print("After {:,} episodes: {:.0f} MB, {} open files".format(done, *footprint(load.pid)))


def loading() -> None:
    seconds = []
    with TemporaryDirectory() as folder, Sandbox() as sandbox:
        for count in (100, 1000):
            code = "def f(xs: list[int]) -> int:\n    return sum(x + {} for x in xs if x > 1)"
            rows = (
                {"task_id": n, "entry_point": "f", "code": code.format(n)} for n in range(count)
            )
            (file := Path(folder, "tasks.jsonl")).write_text("\n".join(map(json.dumps, rows)))
            start = time.perf_counter()
            usable = len(load_bank([str(file)], sandbox).listings)
            seconds.append(time.perf_counter() - start)
            print(f"{usable} tasks load in {seconds[-1]:.1f} s")
    print(f"Ten times the tasks take {seconds[1] / seconds[0]:.1f} times as long")


def main() -> None:
    served = {part.__name__: part for part in (connections, loops, soak)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*served, "loading"])
    parser.add_argument("--workers", type=int, default=1)
    flags = parser.parse_args()
    with serving.server(f"--workers={flags.workers}") as (url, pid):
        load = Load(url, pid)
        asyncio.run(load.play(8, 200))
        for part in flags.parts:
            if part in served:
                asyncio.run(served[part](load))
    if "loading" in flags.parts:
        loading()


if __name__ == "__main__":
    main()
