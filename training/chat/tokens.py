"""Turns a chat into a model's tokens, with labels on the assistant's alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from sparring.client.inference.tool_formats import as_plain_chat
from sparring.client.policies.loading import load_tokenizer
from sparring.training.chat.lines import BadRow
from sparring.training.chat.rows import Chat, ChatMessage, as_text, teaches

IGNORED = -100

Example = dict[str, list[int]]


def trainable(example: Example, max_length: int | None = None) -> int:
    return sum(label != IGNORED for label in example["labels"][:max_length])


@dataclass
class ChatEncoder:
    """It needs no generation markers in the template, which most small models lack."""

    tokenizer: Any

    @classmethod
    def for_model(cls, name: str) -> "ChatEncoder":
        return cls(load_tokenizer(name))

    @cached_property
    def knows_tool_calls(self) -> bool:
        return "tool_calls" in str(self.tokenizer.chat_template)

    def _render(self, messages: list[ChatMessage], chat: Chat, open_reply: bool) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages, tools=chat.tools, tokenize=False, add_generation_prompt=open_reply
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise BadRow(f"the model's chat template refuses it: {error!s:.200}") from None

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def drops_reasoning(self, chat: Chat) -> bool:
        """Whether the template leaves out reasoning that a reply holds apart from its content."""
        if not chat.reasoning:
            return False
        ends = [at + 1 for at, message in enumerate(chat.messages) if teaches(message)]
        shown = "".join(self._render(chat.messages[:end], chat, open_reply=False) for end in ends)
        return any(text not in shown for text in chat.reasoning)

    def examples(self, chat: Chat) -> list[Example]:
        """One, unless the template rewrites earlier turns, as those of reasoning models do.

        A prompt and its reply are tokenised apart, as they are when the model generates.
        """
        messages = chat.messages
        if not self.knows_tool_calls and chat.tools and chat.is_collected:
            messages = as_plain_chat(messages, chat.tools)  # As `hf:` shows the game to this model.
        elif not self.knows_tool_calls:
            messages = [message | {"content": as_text(message)} for message in messages]
        found: list[Example] = []
        so_far = ""
        for at, message in enumerate(messages):
            if not (at and teaches(message)):
                continue
            prompt = self._render(messages[:at], chat, open_reply=True)
            whole = self._render(messages[: at + 1], chat, open_reply=False)
            if not whole.startswith(prompt):
                raise BadRow("the model's chat template does not put the reply after its prompt")
            if not (found and prompt.startswith(so_far)):
                found.append({"input_ids": [], "labels": []})
                so_far = ""
            # The line break after the stop token is the template's: the model never writes it.
            reply = whole[len(prompt) :].rstrip("\n")
            read, written = self._ids(prompt[len(so_far) :]), self._ids(reply)
            found[-1]["input_ids"] += read + written
            found[-1]["labels"] += [IGNORED] * len(read) + written
            so_far = prompt + reply
        return found
