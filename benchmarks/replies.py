"""The server's own time for the costliest replies that are known, in each role.

The time is this thread's CPU, so the sandbox's is not in it. It is shown beside an ordinary move's.
"""

import gc
import time
from collections.abc import Iterator
from typing import Any

from sparring.server.games.core.base import Game
from sparring.server.games.registry import load_games
from sparring.server.games.session import MAX_REPLY_CHARS, Session
from sparring.server.sandbox import Sandbox

_REPEATED = [
    *("x=1\n", "def f(:\n", "def NAME(a):\n return a\n", "```\n", "```python\nx\n```\n", "#\n"),
    *("\u0301\u0316", "\ufdfa", "1 ", "1,", "one ", "$1234 ", '{"', '{"intent":"a"}', "(", "? "),
    *("PROBE 1\n", "PROBE [" + "1," * 200 + "]\n", "APPROVE ", "not APPROVE. ", "HINT ", "> "),
    *("<think>", "</think>", "> def f(\n", " ", "\n", "a", "`", "@a\n", "import a\n", "a: def "),
]
# Each is a program's beginning, the piece that fills it, and its end.
_PROGRAMS = [
    *(("def NAME(a):\n", line, "") for line in ("    x=1\n", "    x=a(b)[0]\n", "    if a: b\n")),
    *(("def NAME(a):\n    return [", "1,", end) for end in ("]", " a a]")),
    ("def NAME(a):\n    return f'", "{a}", "'"),
    ("def NAME(a):\n    return '", "ab", "'"),
]
_ROLES: list[tuple[str, str, dict[str, Any]]] = [
    ("debug", "solver", {"task_id": "fibonacci"}),
    ("debug", "proposer", {"task_id": "fibonacci"}),
    ("sleuth", "sleuth", {"task_id": "fibonacci"}),
    ("migrate", "lead", {"index": 0, "approved": True}),
    ("migrate", "auditor", {"index": 0}),
    ("support", "agent", {"index": 0}),
    ("support", "customer", {"index": 0}),
]


def replies(name: str) -> Iterator[str]:
    """At the limit on a reply, and at sizes that the limits on code and on speech let through."""
    for size in (MAX_REPLY_CHARS - 100, 19_000, 7_000, 3_900, 1_900, 900):
        for start, piece, end in [*_PROGRAMS, *(("", piece, "") for piece in _REPEATED)]:
            start, piece = start.replace("NAME", name), piece.replace("NAME", name)
            yield start + piece * (size // len(piece)) + end


def milliseconds(game: Game[Any], options: dict[str, Any], reply: str | None) -> float:
    session = Session(game, options)
    reply = session.reply_of("teacher") if reply is None else reply
    start = time.thread_time()
    session.step(reply)
    return 1000 * (time.thread_time() - start)


def main() -> None:
    with Sandbox() as sandbox:
        games = {game.name: game for game in load_games(["builtin"], sandbox)}
        gc.freeze()
        for name, role, chosen in _ROLES:
            game, options = games[name], chosen | {"role": role}
            taught = Session(game, options).reply_of("teacher")
            function = taught.partition("def ")[2].partition("(")[0] or "f"
            usual = min(milliseconds(game, options, None) for _ in range(5))
            most, reply = max((milliseconds(game, options, r), r) for r in replies(function))
            print(f"{name}, {role}: {most:.0f} ms for {reply[:30]!a}..., against {usual:.1f} ms")


if __name__ == "__main__":
    main()
