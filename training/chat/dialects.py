"""Other common forms of a chat row, read into OpenAI's: ShareGPT's, Alpaca's, TRL's and others."""

import json
from typing import Any

from more_itertools import ilen, longest_common_prefix

from sparring.files import BadRow

Row = dict[str, Any]

_ROLES = {
    **dict.fromkeys(["gpt", "chatgpt", "bot", "model"], "assistant"),
    **dict.fromkeys(["observation", "function"], "tool"),
    "human": "user",
    "developer": "system",
}
# The keys of a preference row's better and worse answers.
_PREFERENCES = {
    "chosen": "rejected",
    "chosen_messages": "rejected_messages",
    "preferred_output": "non_preferred_output",
}
_RENAMED = {"from": "role", "value": "content", "loss_weight": "weight"}


def _said(role: str, content: object) -> list[Any]:
    """A prompt or an answer may be text, one message, or a list of messages."""
    if isinstance(content, list):
        return content
    return [content if isinstance(content, dict) else {"role": role, "content": content}]


def _calls(given: object) -> list[Any]:
    """From JSON text or data, of one call or several."""
    try:
        calls = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        raise BadRow('its call is not JSON like {"name": ..., "arguments": {...}}') from None
    listed = calls if isinstance(calls, list) else [calls]
    return [c if isinstance(c, dict) and "function" in c else {"function": c} for c in listed]


def _from_parts(parts: list[Any]) -> Row:
    """A message's fields, from a content that is a list of parts."""
    texts: dict[str, str] = {"content": ""}
    calls = []
    for part in parts:
        if not (isinstance(part, dict) and isinstance(kind := part.get("type"), str)):
            raise BadRow('each part of its content must be like {"type": "text", "text": "..."}')
        value = part.get("text") or part.get("value", part.get(kind))
        if kind == "tool_call":
            calls += _calls(value)
        elif kind not in ("text", "reasoning", "thinking"):
            raise BadRow(f"it has a part of type {kind!r:.40}, and only text is trained on")
        elif not isinstance(value, str):
            raise BadRow(f"a {kind} part of its content has no text")
        else:
            field = "content" if kind == "text" else "reasoning_content"
            texts[field] = texts.get(field, "") + value
    return {**texts, "tool_calls": calls} if calls else texts


def openai_message(given: Row) -> Row:
    """The message with OpenAI's keys and roles, and with its parts joined. Raises BadRow."""
    message = {key: value for key, value in given.items() if value not in (None, [])}
    for old, new in _RENAMED.items():
        if old in message:
            message.setdefault(new, message.pop(old))
    if isinstance(role := message.get("role"), str):
        message["role"] = _ROLES.get(name := role.strip().lower(), name)
    if isinstance(message.get("content"), list) and message.get("role") != "function_call":
        message |= _from_parts(message["content"])
    if call := message.pop("function_call", None):
        message.setdefault("tool_calls", _calls(call))
    if message.get("role") == "function_call":
        thought, call = "", message.get("content")
        if isinstance(call, str) and call.lstrip().startswith("<think>"):
            thought, closing, call = call.partition("</think>")
            thought += closing
        message |= {"role": "assistant", "content": thought, "tool_calls": _calls(call)}
    return message


def _alpaca_prompt(row: Row) -> list[Any]:
    asked = "\n\n".join(str(row[key]) for key in ("instruction", "input") if row.get(key))
    history = row.get("history") or []
    if not (
        isinstance(history, list) and all(isinstance(p, list) and len(p) == 2 for p in history)
    ):
        raise BadRow("history must be a list of [question, answer] pairs")
    earlier = [
        {"role": role, "content": text}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return [*earlier, *_said("user", asked)]


def _prompt(row: Row) -> Any:
    """The row's messages, without an answer that has a key of its own. None if it has none."""
    for key in ("messages", "conversations"):
        if key in row:
            return row[key]
    if "instruction" in row:
        return _alpaca_prompt(row)
    if isinstance(row.get("input"), dict):
        return row["input"].get("messages")
    if asked := row.get("prompt") or row.get("question"):
        return _said("user", asked)
    return None


def preferred_key(row: Row) -> str | None:
    """The key of the better answer, if this is a preference row."""
    return next((key for key in _PREFERENCES if row.get(key)), None)


def _with_preferred(row: Row, key: str, prompt: list[Any]) -> list[Any]:
    """The prompt, as context alone, and then the better answer. That may hold the prompt too."""
    chosen, rejected = (_said("assistant", row.get(name)) for name in (key, _PREFERENCES[key]))
    if isinstance(chosen[0], dict) and openai_message(chosen[0]).get("role") in ("system", "user"):
        shared = min(ilen(longest_common_prefix([chosen, rejected])), len(chosen) - 1)
        prompt, chosen = chosen[:shared], chosen[shared:]
    elif not prompt:
        raise BadRow(f'it has "{key}", but no prompt: put the question in "prompt"')
    elif prompt[-len(chosen) :] == chosen:
        prompt = prompt[: -len(chosen)]
    return [*(m | {"weight": 0} if isinstance(m, dict) else m for m in prompt), *chosen]


def messages_of(row: Row) -> list[Any]:
    """The row's whole chat. It is empty if the row is in no form that is known."""
    messages = prompt if isinstance(prompt := _prompt(row), list) else []
    if key := preferred_key(row):
        messages = _with_preferred(row, key, messages)
    elif messages and not row.keys() & {"messages", "conversations"}:
        key = "output" if "instruction" in row else "completion"
        messages = [*messages, *_said("assistant", row[key])] if key in row else []
    if not (messages and (system := row.get("system"))):
        return messages
    has_it = isinstance(messages[0], dict) and openai_message(messages[0]).get("role") == "system"
    return messages if has_it else [*_said("system", system), *messages]
