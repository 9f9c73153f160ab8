"""A model's chat template: how a prompt is written for it, and how its reply begins and ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from more_itertools import ilen, longest_common_prefix

from sparring.client.inference import tool_formats
from sparring.errors import UsageError
from sparring.messages import ToolSchema, assistant_message, message_text

Message = dict[str, Any]
Tools = list[ToolSchema] | None

# The room that a thinking model gets for its reasoning, on top of the room for its reply.
THINKING_TOKENS = 2048

_PROBE = "SPARRING-PROBE"
_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": _PROBE}
_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
_REASONING_ENDS = (_THINK_CLOSE, "<channel|>", "[/THINK]")


def room_for_a_call(room: int) -> int:
    """A call has a name and marks around its arguments, and escapes inside them."""
    return room + room // 4 + 40


def _closing(prompt: str) -> str:
    """What ends the block of reasoning that a prompt has opened, if it has opened one."""
    if not prompt.rstrip().endswith(_THINK_OPEN):
        return ""
    return f"\n{_THINK_CLOSE}\n\n" if prompt.endswith("\n") else _THINK_CLOSE


@dataclass(frozen=True)
class ChatFormat:
    """SFT, GRPO and evaluation all use one, so the model meets the same prompts in each.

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
        except TemplateError as error:
            raise UsageError(f"the model's chat template refuses a prompt: {error}") from None
        return str(text)

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    @cached_property
    def _has_system_role(self) -> bool:
        try:
            return _PROBE in self._render([{"role": "system", "content": _PROBE}, _QUESTION])
        except UsageError:
            return False

    @cached_property
    def _has_own_calls(self) -> bool:
        return tool_formats.has_own_calls(self.tokenizer)

    def _prompt_text(self, messages: Sequence[Message], tools: Tools = None) -> str:
        if tools and self._has_own_calls:
            messages = tool_formats.for_a_template(messages)
        elif tools:
            messages, tools = tool_formats.as_plain_chat(messages, tools), None
        if len(messages) > 1 and messages[0]["role"] == "system" and not self._has_system_role:
            system, first, *later = messages
            messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *later]
        text = self._render(messages, tools=tools)
        return text if self.thinking else text + _closing(text)

    def prompt_ids(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        return self._encode(self._prompt_text(messages, tools))

    @cached_property
    def _opening(self) -> str:
        """What the model must write before the text of its answer."""
        prompt = self._prompt_text([_QUESTION])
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
            if after and (token := self._encode(after)[0]) in self.tokenizer.added_tokens_decoder:
                return token
        return int(self.tokenizer.eos_token_id)

    def reply_ids(self, text: str, tools: Tools = None) -> list[int]:
        """The tokens with which the model would give this answer, and then stop."""
        answer = assistant_message(text, []) if tools else {"content": text}
        if "tool_calls" not in answer or not self._has_own_calls:
            return [*self._encode(self._opening + message_text(answer)), self.end_of_turn]
        whole = self._render(tool_formats.for_a_template([_QUESTION, answer]), False, tools)
        shared = ilen(longest_common_prefix([whole, self._prompt_text([_QUESTION], tools)]))
        tokens = self._encode(whole[shared:].rstrip())
        if self.end_of_turn in tokens:
            return tokens[: tokens.index(self.end_of_turn) + 1]
        # Some templates end a call with a token of its own, and others with none.
        is_ended = tokens[-1] in self.tokenizer.all_special_ids
        return tokens if is_ended else [*tokens, self.end_of_turn]

    @cached_property
    def _answer_marks(self) -> list[str]:
        template = str(self.tokenizer.chat_template)
        marks = [mark for mark in _REASONING_ENDS if mark in template]
        return [mark for mark in (*marks, self._opening.strip()) if mark]

    def reply_text(
        self, tokens: Sequence[int], tools: Tools = None, prompt: Sequence[int] = ()
    ) -> str:
        """The answer, with no reasoning. It is empty if the reasoning never came to an end."""
        if (
            tools
            and self._has_own_calls
            and (calls := tool_formats.parsed_calls(self.tokenizer, prompt, tokens, tools))
        ):
            return calls
        tokens = tokens[:-1] if tokens and tokens[-1] == self.end_of_turn else tokens
        written = self.tokenizer.decode(tokens)
        for mark in self._answer_marks:
            if mark in written:
                tokens = self._encode(written.rpartition(mark)[2].lstrip("\n"))
                break
        else:
            was_opened = self.thinking and _closing(self._prompt_text([_QUESTION]))
            if was_opened or written.lstrip().startswith(_THINK_OPEN):
                return ""
        text = str(self.tokenizer.decode(tokens, skip_special_tokens=True))
        return text.removeprefix(self._opening)
