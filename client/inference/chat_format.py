"""A model's chat template: how a prompt is written for it, and how its reply begins and ends."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from more_itertools import ilen, longest_common_prefix

from sparring.client.inference.tool_formats import CallReader, TemplateTools
from sparring.errors import UsageError
from sparring.messages import (
    Message,
    ToolSchema,
    assistant_message,
    message_text,
    read_calls,
    written,
)

Tools = list[ToolSchema] | None

# What a thinking model may spend on its reasoning, on top of the token budget of its reply.
THINKING_TOKENS = 2048

_PROBE = "SPARRING-PROBE"
_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": _PROBE}
_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
_REASONING_ENDS = (_THINK_CLOSE, "<channel|>", "[/THINK]")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


def budget_for_a_call(tokens: int) -> int:
    """The token budget of a move made as a call, which has a name, marks and escapes."""
    return tokens + tokens // 4 + 40


def _closing(prompt: str) -> str:
    """What ends the block of reasoning that a prompt has opened, if it has opened one."""
    if not prompt.rstrip().endswith(_THINK_OPEN):
        return ""
    return f"\n{_THINK_CLOSE}\n\n" if prompt.endswith("\n") else _THINK_CLOSE


def split_reasoning(answer: Message) -> tuple[str, Message]:
    """An answer's reasoning, from a field or a leading think block, and the answer without it."""
    given = (answer.get(key) for key in REASONING_KEYS)
    reasoning = next((text for text in given if isinstance(text, str) and text.strip()), "")
    rest = {key: value for key, value in answer.items() if key not in REASONING_KEYS}
    thought, closed, content = answer["content"].lstrip().partition(_THINK_CLOSE)
    if closed and _THINK_OPEN not in thought[1:]:  # A template may have written the opening tag.
        reasoning += thought.removeprefix(_THINK_OPEN)
        rest["content"] = content.lstrip("\n")
    return reasoning.strip(), rest


@dataclass(frozen=True)
class ChatFormat:
    """The one renderer: SFT, GRPO and evaluation all use it, so a model meets the same prompts.

    Without `thinking`, a reasoning model is made to answer at once.
    """

    tokenizer: Any
    thinking: bool = False

    def _render(
        self, messages: Sequence[Message], open_reply: bool = True, tools: Tools = None
    ) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages),
                tools=tools,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=self.thinking,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise UsageError(f"the model's chat template refuses it: {error!s:.200}") from None
        return str(text)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    @cached_property
    def _has_system_role(self) -> bool:
        try:
            return _PROBE in self._render([{"role": "system", "content": _PROBE}, _QUESTION])
        except UsageError:
            return False

    @cached_property
    def _tools(self) -> TemplateTools:
        return TemplateTools(self.tokenizer, self._render)

    def _chat_text(self, messages: Sequence[Message], open_reply: bool, tools: Tools) -> str:
        if tools or any(m.get("tool_calls") or m["role"] == "tool" for m in messages):
            messages, tools = self._tools.chat(messages, tools)
        if messages[0]["role"] == "system" and not self._has_system_role:
            system, *later = messages
            if later and later[0]["role"] == "user":
                system = {"content": f"{system['content']}\n\n{later.pop(0)['content']}"}
            messages = [system | {"role": "user"}, *later]
        return self._render(messages, open_reply, tools)

    def prompt_text(self, messages: Sequence[Message], tools: Tools = None) -> str:
        text = self._chat_text(messages, True, tools)
        return text if self.thinking else text + _closing(text)

    def prompt_ids(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        return self.encode(self.prompt_text(messages, tools))

    @cached_property
    def _opening(self) -> str:
        """What the model must write before the text of its answer."""
        prompt = self.prompt_text([_QUESTION])
        before, found, _ = self._render([_QUESTION, _ANSWER], False).partition(_PROBE)
        if not found:
            raise UsageError("the model's chat template leaves out the text of a message")
        return before.removeprefix(prompt) if before.startswith(prompt) else _closing(prompt)

    @cached_property
    def end_of_turn(self) -> int:
        """The token that ends a reply. Gemma's and Phi's is not the tokenizer's `eos_token`."""
        # Some templates write nothing after a reply, and the next turn's first token ends it.
        for chat in ([_QUESTION, _ANSWER], [_QUESTION, _ANSWER, _QUESTION]):
            after = self._render(chat, False).partition(_PROBE)[2].strip()
            if after and (token := self.encode(after)[0]) in self.tokenizer.added_tokens_decoder:
                return token
        return int(self.tokenizer.eos_token_id)

    @cached_property
    def _end_mark(self) -> str:
        return str(self.tokenizer.decode([self.end_of_turn]))

    def _as_template_writes(self, answer: Message, tools: Tools) -> str:
        whole = self._chat_text([_QUESTION, answer], False, tools)
        shared = ilen(longest_common_prefix([whole, self.prompt_text([_QUESTION], tools)]))
        # The two may part inside a tag, as `<think>` and `<tool_call>` do.
        text = whole[len(re.sub(r"<[^<>\s]*$", "", whole[:shared])) :].rstrip()
        # Some templates end a call with a token of its own, and others with none.
        if self._end_mark not in text and text.endswith(tuple(self.tokenizer.all_special_tokens)):
            return text
        return text.partition(self._end_mark)[0] + self._end_mark

    def answer_text(self, answer: Message, tools: Tools = None) -> str:
        """What the model writes to give this answer, with any reasoning, and then to stop."""
        reasoning, plain = split_reasoning(answer) if self.thinking else ("", answer)
        if reasoning:
            text = self._as_template_writes(plain | dict.fromkeys(REASONING_KEYS, reasoning), tools)
            if reasoning in text:
                return text
            # The template leaves reasoning out of a chat, though the model must write it.
            prompt = self.prompt_text([_QUESTION])
            opening = "" if _closing(prompt) else f"{_THINK_OPEN}\n"
            rest = self.answer_text(plain, tools).rpartition(_THINK_CLOSE)[2].lstrip("\n")
            return f"{opening}{reasoning}\n{_THINK_CLOSE}\n\n{rest}"
        if plain.get("tool_calls") and self._tools.are_used(tools):
            return self._as_template_writes(plain, tools)
        return self._opening + message_text(plain) + self._end_mark

    def reply_ids(self, text: str, tools: Tools = None) -> list[int]:
        """The tokens with which the model would make this move, and then stop."""
        answer = assistant_message(text, []) if tools else {"role": "assistant", "content": text}
        return self.encode(self.answer_text(answer, tools))

    @cached_property
    def _reasoning_ends(self) -> list[str]:
        return [mark for mark in _REASONING_ENDS if mark in str(self.tokenizer.chat_template)]

    @cached_property
    def can_reason(self) -> bool:
        """Whether the template has a place for reasoning."""
        answer = _QUESTION | {"role": "assistant"} | dict.fromkeys(REASONING_KEYS, _PROBE)
        has_marks = self._reasoning_ends or _THINK_OPEN in str(self.tokenizer.chat_template)
        return bool(has_marks) or _PROBE in self._render([_QUESTION, answer], False)

    @cached_property
    def _read_calls(self) -> CallReader:
        return self._tools.reader(self._as_template_writes)

    @cached_property
    def _special_marks(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        marks = [re.escape(token.content) for token in added if token.special]
        return re.compile("|".join(sorted(marks, key=len, reverse=True)))

    def _without_marks(self, text: str) -> str:
        plain = self._special_marks.sub("", text.removesuffix(self._end_mark))
        return plain.removeprefix(self._opening)

    def _after_reasoning(self, text: str) -> str:
        for mark in filter(None, [*self._reasoning_ends, self._opening.strip()]):
            if mark in text:
                return text.rpartition(mark)[2].lstrip("\n")
        was_opened = self.thinking and _closing(self.prompt_text([_QUESTION]))
        if was_opened or text.lstrip().startswith(_THINK_OPEN):
            return text.partition(_THINK_CLOSE)[2].lstrip("\n")
        return text

    def reply_text(self, tokens: Sequence[int], tools: Tools = None) -> str:
        """The answer, with no reasoning. It is empty if the reasoning never came to an end."""
        text = self._after_reasoning(self.tokenizer.decode(tokens))
        prose, calls = self._read_calls(text, tools) if tools else (text, [])
        whole = self._without_marks(text)
        # The model's own words are kept wherever they already say its calls.
        if not calls or read_calls(whole)[1] == calls:
            return whole
        return written(self._without_marks(prose), calls)
