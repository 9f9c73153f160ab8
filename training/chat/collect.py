"""Turns played episodes into rows of chat JSONL."""

from collections.abc import Iterator, Sequence
from typing import Any

from more_itertools import rstrip

from sparring.messages import with_well_formed_calls
from sparring.models import Episode, Message, Turn
from sparring.training.chat.rows import CHAT_FORMAT_VERSION


def _with_reply(turn: Turn) -> list[Message]:
    return [*turn.messages, turn.answer]


def _continues(turn: Turn, earlier: Turn) -> bool:
    """Whether its prompt is the earlier turn, and then one message or the results of calls."""
    before = _with_reply(earlier)
    added = len(earlier.tool_calls or ()) or 1
    return turn.messages[:-added] == before


def conversations(turns: Sequence[Turn]) -> list[list[Turn]]:
    """The turns, in runs that continue one another, so that no prompt is read twice."""
    found: list[list[Turn]] = []
    for turn in turns:
        if not found or not _continues(turn, found[-1][-1]):
            found.append([])
        found[-1].append(turn)
    return found


def chat_rows(episode: Episode, role: str, policy: str) -> Iterator[dict[str, Any]]:
    """A row for each of the role's conversations. Empty replies at its end teach nothing."""
    for whole in conversations([turn for turn in episode.turns if turn.role == role]):
        if turns := list(rstrip(whole, lambda turn: not turn.reply.strip())):
            yield {
                "format_version": CHAT_FORMAT_VERSION,
                "messages": with_well_formed_calls(_with_reply(turns[-1])),
                **({"tools": turns[-1].tools} if turns[-1].tools else {}),
                "game": episode.game,
                "role": role,
                "policy": policy,
                "task_id": episode.task_id,
                "seed": episode.options["seed"],
                "success": episode.success.get(role, False),
                "return": episode.returns.get(role, 0.0),
            }
