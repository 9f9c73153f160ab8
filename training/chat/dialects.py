"""Other common forms of a chat row, read into `messages`: ShareGPT's, Alpaca's and TRL's."""

from typing import Any

_SPEAKERS = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "observation": "tool",
}

Row = dict[str, Any]


def plain_role(role: object) -> object:
    if not isinstance(role, str):
        return role
    return _SPEAKERS.get(name := role.strip().lower(), name)


def _said(role: str, content: object) -> list[Any]:
    """TRL's `prompt` and `completion` may each be text, or a list of messages."""
    return content if isinstance(content, list) else [{"role": role, "content": content}]


def _from_sharegpt(message: object) -> object:
    if not (isinstance(message, dict) and "from" in message and "role" not in message):
        return message
    rest = {key: value for key, value in message.items() if key not in ("from", "value")}
    return rest | {"role": message["from"], "content": message.get("value")}


def _from_alpaca(row: Row) -> list[Any]:
    asked = "\n\n".join(str(row[key]) for key in ("instruction", "input") if row.get(key))
    history = row.get("history")
    earlier = [
        {"role": role, "content": text}
        for pair in (history if isinstance(history, list) else ())
        if isinstance(pair, list)
        for role, text in zip(("user", "assistant"), pair, strict=False)
    ]
    return [*earlier, *_said("user", asked), *_said("assistant", row["output"])]


def messages_of(row: Row) -> object:
    """None if the row is in no form that is known."""
    if "messages" in row:
        messages, system = row["messages"], None
    elif "conversations" in row:
        messages, system = row["conversations"], row.get("system")
    elif {"instruction", "output"} <= row.keys():
        messages, system = _from_alpaca(row), row.get("system")
    elif {"prompt", "completion"} <= row.keys():
        messages, system = (
            _said("user", row["prompt"]) + _said("assistant", row["completion"]),
            None,
        )
    else:
        return None
    if not isinstance(messages, list):
        return messages
    return [*(_said("system", system) if system else ()), *map(_from_sharegpt, messages)]
