"""Turns a chat into a model's tokens, with labels on the assistant's alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparring.client.inference.chat_format import ChatFormat, split_reasoning
from sparring.client.policies.loading import load_tokenizer
from sparring.errors import UsageError
from sparring.files import BadRow
from sparring.training.chat.rows import Chat, teaches

IGNORED = -100

Example = dict[str, list[int]]


def trainable(example: Example, max_length: int | None = None) -> int:
    """The number of tokens that are trained on."""
    return sum(label != IGNORED for label in example["labels"][:max_length])


@dataclass
class ChatEncoder:
    """Writes a chat as `hf:` would prompt the model, with each reply as the model would write it.

    A reasoning model is prompted to think where a reply has reasoning, and elsewhere not to.
    """

    tokenizer: Any

    @classmethod
    def for_model(cls, name: str) -> "ChatEncoder":
        return cls(load_tokenizer(name))

    @cached_property
    def _direct(self) -> ChatFormat:
        return ChatFormat(self.tokenizer)

    @cached_property
    def _thinking(self) -> ChatFormat:
        return ChatFormat(self.tokenizer, thinking=True)

    @property
    def keeps_reasoning(self) -> bool:
        return self._thinking.can_reason

    def _turn(self, chat: Chat, at: int) -> tuple[str, str]:
        """The prompt of a message, and the message as the model writes it."""
        answer = chat.messages[at]
        form, (reasoning, plain) = self._direct, split_reasoning(answer)
        if self.keeps_reasoning:
            form, answer = (self._thinking, answer) if reasoning else (self._direct, plain)
        try:
            prompt = form.prompt_text(chat.messages[:at], chat.tools)
            return prompt, form.answer_text(answer, chat.tools)
        except UsageError as error:
            raise BadRow(str(error)) from None

    def examples(self, chat: Chat) -> list[Example]:
        """The chat as one example, or as several if the template rewrites earlier turns.

        A prompt and its reply are tokenised apart, as they are when the model generates.
        """
        found: list[Example] = []
        so_far = ""
        for at, message in enumerate(chat.messages):
            if not (at and teaches(message)):
                continue
            prompt, reply = self._turn(chat, at)
            if not (found and prompt.startswith(so_far)):
                found.append({"input_ids": [], "labels": []})
                so_far = ""
            read, written = map(self._direct.encode, (prompt[len(so_far) :], reply))
            found[-1]["input_ids"] += read + written
            found[-1]["labels"] += [IGNORED] * len(read) + written
            so_far = prompt + reply
        return found
