"""A model's chat template: how a prompt is written for it, and how its reply begins and ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from sparring.errors import UsageError

Message = dict[str, str]

# The room that a thinking model gets for its reasoning, on top of the room for its reply.
THINKING_TOKENS = 2048

_PROBE = "SPARRING-PROBE"
_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": _PROBE}
_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
_REASONING_ENDS = (_THINK_CLOSE, "<channel|>", "[/THINK]")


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

    def _render(self, messages: Sequence[Message], open_reply: bool = True) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages),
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

    def _prompt_text(self, messages: Sequence[Message]) -> str:
        if len(messages) > 1 and messages[0]["role"] == "system" and not self._has_system_role:
            system, first, *later = messages
            messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *later]
        text = self._render(messages)
        return text if self.thinking else text + _closing(text)

    def prompt_ids(self, messages: Sequence[Message]) -> list[int]:
        return self._encode(self._prompt_text(messages))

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

    def reply_ids(self, text: str) -> list[int]:
        """The tokens with which the model would give this answer, and then stop."""
        return [*self._encode(self._opening + text), self.end_of_turn]

    @cached_property
    def _answer_marks(self) -> list[str]:
        template = str(self.tokenizer.chat_template)
        marks = [mark for mark in _REASONING_ENDS if mark in template]
        return [mark for mark in (*marks, self._opening.strip()) if mark]

    def reply_text(self, tokens: Sequence[int]) -> str:
        """The answer, with no reasoning. It is empty if the reasoning never came to an end."""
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
