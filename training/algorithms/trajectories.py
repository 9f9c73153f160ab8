"""One role's side of an episode as one sequence of tokens, with the model's own marked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparring.client.policies.local import prompt_ids
from sparring.models import Message

_PLACEHOLDER = "SPARRING-REPLY"


def _after_a_reply(tokenizer: Any, added: Sequence[Message]) -> list[int]:
    """What the chat template puts between the end of one reply's text and the next reply."""
    chat = [{"role": "user", "content": "."}, {"role": "assistant", "content": _PLACEHOLDER}]
    text = tokenizer.apply_chat_template(
        [*chat, *added], tokenize=False, add_generation_prompt=True
    )
    return list(tokenizer.encode(text.partition(_PLACEHOLDER)[2], add_special_tokens=False))


@dataclass
class Transcript:
    """`mask` is 1 for each token of `completion` that the model wrote, and 0 for the environment's.

    A reply stays as it was sampled. Its text might be tokenised otherwise, and the model would
    then be trained on tokens that it never chose.
    """

    prompt: list[int] = field(default_factory=list)
    completion: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    _messages_seen: int = 0

    def read(self, tokenizer: Any, messages: list[Message], stop_ids: Collection[int]) -> list[int]:
        """Take in what is new in the role's prompt, and give all the tokens so far."""
        if not self.prompt:
            self.prompt = prompt_ids(tokenizer, messages)
        else:
            added = _after_a_reply(tokenizer, messages[self._messages_seen + 1 :])
            # A reply that was cut short is closed by the template, not by the model.
            if self.completion[-1] in stop_ids and added[0] in stop_ids:
                del added[0]
            self.completion += added
            self.mask += [0] * len(added)
        self._messages_seen = len(messages)
        return self.prompt + self.completion

    def write(self, token_ids: Sequence[int]) -> None:
        self.completion += token_ids
        self.mask += [1] * len(token_ids)
