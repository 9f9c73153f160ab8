"""Which plays could show a held-out task's answer. The server and its clients share this rule."""

from collections.abc import Iterable, Mapping
from typing import Any

VARIABLE = "SPARRING_ANSWER_KEY"
HEADER = "x-sparring-answer-key"


def revealing_use(
    options: Mapping[str, Any],
    default_role: str,
    task_option: str | None,
    players: Iterable[str] = (),
) -> str | None:
    """The use that needs the key on a validation or test task, or None if there is none.

    Any other role may know what the default one must find out. So may any built-in player: the
    scripted one sees no answer, but its winning moves can be copied. `task_option` sets the task
    from another role's reply, and so shows the rest of the original.
    """
    if (player := next(iter(players), None)) is not None:
        return f"have the built-in player {player!r:.60} play"
    if options.get("role") not in (None, default_role):
        return f"take the role {options['role']!r:.60}"
    if options.get("blind") is False:
        return "see the whole observation (blind=false)"
    if task_option and options.get(task_option) is not None:
        return f"use the option {task_option!r}"
    return None
