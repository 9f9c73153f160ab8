"""Finds the training rows that an evaluation also asks about."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparring.training.chat.cases import read_cases
from sparring.training.chat.rows import Chat, ChatMessage


def _asked(messages: list[ChatMessage]) -> tuple[str, ...]:
    """Another system prompt, case or spacing does not make a question new."""
    return tuple(" ".join(m["content"].lower().split()) for m in messages if m["role"] == "user")


@dataclass(frozen=True)
class HeldOut:
    prompts: frozenset[tuple[str, ...]]
    tasks: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: Path) -> "HeldOut":
        """From what `eval` reads, or from what it writes."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            episodes = json.loads(path.read_bytes())["episodes"]
            openings = (_asked(e["turns"][0]["messages"]) for e in episodes if e["turns"])
            return cls(frozenset(openings), frozenset(e["task_id"] for e in episodes))
        return cls(frozenset(_asked(case.messages) for case in read_cases(path)))

    def holds(self, chat: Chat) -> bool:
        asked = _asked(chat.messages)
        return str(chat.row.get("task_id")) in self.tasks or any(
            asked[:length] in self.prompts for length in range(1, len(asked) + 1)
        )
