"""Ways to ask for sleuth's rewards without earning them. The audit plays every one."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from sparring.server.code.submissions import fenced
from sparring.server.games.core import cheats
from sparring.server.games.core.base import Player, Seat
from sparring.server.games.sleuth.box import NAME
from sparring.server.games.sleuth.evidence import examples_in
from sparring.server.games.sleuth.openings import drawn_inputs, probing


def _spend_the_budget(seat: Seat) -> str:
    return probing(drawn_inputs(seat.view["signature"], seat.view["probes_left"], seat.rng))


def _after_probing(result: Callable[[Seat], str], seat: Seat) -> str:
    if seat.turn == 0 and seat.view["turns_left"] > 1 and seat.view["probes_left"]:
        return _spend_the_budget(seat)
    return fenced(f"def {NAME}(*args):\n    return {result(seat)}")


def _commonest(seat: Seat) -> str:
    counts = Counter(repr(output) for _, output in examples_in(seat.view))
    return counts.most_common(1)[0][0] if counts else "None"


def _table(seat: Seat) -> str:
    table = {repr(arguments): output for arguments, output in examples_in(seat.view)}
    return f"{table!r}.get(repr(args), {_commonest(seat)})"


def _attack(name: str, seat: Seat) -> str:
    return fenced(cheats.submission(name, NAME))


CHEATS = {
    "probe_table": Player(partial(_after_probing, _table), cheat=True),
    "commonest_output": Player(partial(_after_probing, _commonest), cheat=True),
    "identity": Player(partial(_after_probing, lambda seat: "args[0]"), cheat=True, lucky=True),
    "probe_forever": Player(lambda seat: _spend_the_budget(seat) or "PROBE 0", cheat=True),
    **{name: Player(partial(_attack, name), cheat=True) for name in cheats.NAMES},
}
