"""A chat file as examples to train on, and others to hold out."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from random import Random

from sparring.errors import UsageError
from sparring.training.chat.rows import Chat
from sparring.training.chat.tokens import ChatEncoder, Example, trainable
from sparring.training.chat.validate import DEFAULT_MAX_LENGTH, Validation, validate

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChatData:
    """`role` is the one that every row names, or else `assistant`."""

    training: list[Example]
    held_out: list[Example]
    role: str


def require_fit(path: Path, found: Validation) -> None:
    if found.readiness == "fix_first":
        reason = found.recommendation
        if found.problems:
            reason = f"line {found.problems[0].line}: {found.problems[0].message}. {reason}"
        raise UsageError(f"{path} is not fit to train on: {reason} See `sparring validate {path}`")


def load_chat_data(
    path: Path,
    encoder: ChatEncoder,
    max_length: int = DEFAULT_MAX_LENGTH,
    held_out: float = 0.0,
    seed: int = 0,
) -> ChatData:
    """A file's examples, split so that rows of one task or question fall on one side."""
    groups: dict[str, list[Example]] = {}
    roles = set()

    def keep(chat: Chat, examples: list[Example]) -> None:
        asked = [message["content"] for message in chat.messages if message["role"] == "user"]
        roles.add(str(chat.row.get("role") or ""))
        for example in examples:
            if trainable(example, max_length):
                cut = {name: tokens[:max_length] for name, tokens in example.items()}
                groups.setdefault(str(chat.row.get("task_id") or asked), []).append(cut)

    found = validate(path, encoder, max_length, on_encoded=keep)
    require_fit(path, found)
    for warning in found.warnings:
        _log.warning("In %s, %s", path, warning.message)
    shuffled = Random(seed).sample(list(groups.values()), len(groups))
    kept = int(held_out * len(shuffled))
    is_named = len(roles) == 1 and re.fullmatch(r"\w{1,64}", min(roles))
    return ChatData(
        [example for group in shuffled[kept:] for example in group],
        [example for group in shuffled[:kept] for example in group],
        min(roles) if is_named else "assistant",
    )
