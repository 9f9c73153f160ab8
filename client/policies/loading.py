"""Loads a model's tokenizer, for the commands that need no weights as well as those that do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparring.errors import UsageError


@contextmanager
def loading(what: str) -> Iterator[None]:
    """A wrong name or folder is the user's mistake. The libraries' first line says which."""
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"cannot load {what}: {reason}") from None


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    with loading(f"the model {name!r}"):
        tokenizer = AutoTokenizer.from_pretrained(name)
    if not tokenizer.chat_template:
        raise UsageError(f"the model {name!r} has no chat template: choose an instruct model")
    return tokenizer
