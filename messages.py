"""A model's reply: its text, made safe to print and store, its thoughts and its tool calls.

A move is always stored and replayed as text. A call is written as many models write it:
`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

MAX_REPLY_CHARS = 100_000
MAX_NAME_CHARS = 64
# A key in the schema of `max_turns`: under some values, the game refuses some of its tasks.
SUITS_SOME_TASKS = "suits_some_tasks"

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    """The text with no terminal code, and nothing that UTF-8 cannot hold."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """The text with `?` for any half of a surrogate pair, which JSON allows and UTF-8 does not."""
    return text.encode(errors="replace").decode()


Message = dict[str, Any]
ToolCall = dict[str, Any]
ToolSchema = dict[str, Any]
_Kind = Literal["thought", "prose", "call"]

# The name of a call that was written so badly that it has none.
UNREADABLE = "unreadable_call"

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_THINK_TAG = re.compile(r"(</?think(?:ing)?>)", re.IGNORECASE)
_THINK_TAG_OR_CALL = re.compile(rf"(?i:{_THINK_TAG.pattern})|{_OPEN}")
_MAX_CALLS_READ = 64
_VALID_NAME = re.compile(r"[A-Za-z0-9_-]+")


def json_object(text: str) -> dict[str, Any] | None:
    """The JSON object that the text is, or None."""
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _as_json(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False))


def tool_call(name: object, arguments: object = None, call_id: object = None) -> ToolCall:
    """A call in OpenAI's form. `arguments` is an object or its JSON text; other text is kept."""
    if (
        isinstance(arguments, str)
        and (parsed := json_object(arguments.strip() or "{}")) is not None
    ):
        arguments = parsed
    if not isinstance(arguments, str):
        arguments = _as_json({} if arguments is None else arguments)
    name = encodable(str(name or UNREADABLE)[:MAX_NAME_CHARS])
    call = {"type": "function", "function": {"name": name, "arguments": encodable(arguments)}}
    return {"id": encodable(str(call_id)[:MAX_NAME_CHARS]), **call} if call_id else call


def standard_call(given: object) -> ToolCall:
    """A call, from OpenAI's form or from the short one that has no `function` around the name."""
    outer = given if isinstance(given, Mapping) else {}
    inner = outer["function"] if isinstance(outer.get("function"), Mapping) else outer
    arguments = inner.get("arguments", inner.get("parameters"))
    return tool_call(inner.get("name"), arguments, outer.get("id"))


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """A call's arguments, or None if they are not a JSON object."""
    return json_object(call["function"]["arguments"])


def _written_call(call: ToolCall) -> str:
    parsed = arguments_of(call)
    fields = call["function"] | ({} if parsed is None else {"arguments": parsed})
    text = _as_json(fields | ({"id": call["id"]} if "id" in call else {}))
    return f"{_OPEN}\n" + text.replace(_CLOSE, r"<\/tool_call>") + f"\n{_CLOSE}"


def _pieces(reply: str, marks: re.Pattern[str]) -> list[tuple[_Kind, str]]:
    """The reply cut into thoughts, prose and, if `marks` finds them, calls. Tags stay in place.

    A thought runs to its closing tag or to the end. A closing tag with no opening one makes a
    thought of all that came before, since a chat template may have written the opening tag.
    """
    pieces: list[tuple[_Kind, str]] = []
    at, calls, thinking, unopened_end = 0, 0, False, 0
    while mark := (_THINK_TAG if thinking or calls == _MAX_CALLS_READ else marks).search(reply, at):
        if mark[0] == _OPEN:
            body, closing, _ = reply[mark.end() :].partition(_CLOSE)
            calls, end = calls + 1, mark.end() + len(body) + len(closing)
            # A tag in a call's arguments is only text, but a thought may break off a draft.
            if (tag := _THINK_TAG.search(body)) and tag[0][1] == "/" and not json_object(body):
                end = mark.end() + tag.start()
            pieces += [("prose", reply[at : mark.start()]), ("call", reply[mark.start() : end])]
            at = end
            continue
        closes = mark[0][1] == "/"
        if thinking:
            pieces.append(("thought", reply[at : mark.end()]))
        elif closes:
            pieces, unopened_end = [], mark.end()  # Cut once, below, or this would be quadratic.
        else:
            pieces += [("prose", reply[at : mark.start()]), ("thought", mark[0])]
        at, thinking = mark.end(), not closes
    last: _Kind = "thought" if thinking else "prose"
    return [("thought", reply[:unopened_end]), *pieces, (last, reply[at:])]


def without_thinking(reply: str) -> str:
    """The reply without its `<think>` and `<thinking>` blocks."""
    return "\n".join(text for kind, text in _pieces(reply, _THINK_TAG) if kind == "prose")


def spoken_part(reply: str) -> str:
    """What a listener hears: all but the well-formed think blocks, so a stray tag hides nothing."""
    kept: list[str] = []
    opened: dict[str, int] = {}
    for at, piece in enumerate(_THINK_TAG.split(reply)):
        name = piece.strip("</>").lower() if at % 2 else ""
        if name in opened and piece[1] == "/":
            kept[opened[name] :] = ["\n"]
            opened = {other: start for other, start in opened.items() if start < opened[name]}
            continue
        if name and piece[1] != "/":
            opened.setdefault(name, len(kept))
        kept.append(piece)
    return "".join(kept)


def read_calls(reply: str) -> tuple[str, list[ToolCall]]:
    """The reply without its calls, and those calls. A call inside a thought is only a draft."""
    rest, calls = [], []
    for kind, text in _pieces(reply, _THINK_TAG_OR_CALL):
        body = text.removeprefix(_OPEN).removesuffix(_CLOSE)
        if kind != "call":
            rest.append(text)
        elif (fields := json_object(body)) is None:
            calls.append(tool_call(UNREADABLE, body.strip() or "nothing"))
        else:
            calls.append(standard_call(fields))
    return "".join(rest).strip() if calls else reply, calls


def written(content: str, calls: Iterable[object]) -> str:
    """The reply that makes these calls. They replace any that `content` has written."""
    texts = [_written_call(standard_call(call)) for call in calls]
    if not texts:
        return content
    prose = read_calls(content)[0]
    tags = _THINK_TAG.findall(prose)
    if tags and tags[-1][1] != "/":  # The calls would be read as part of an unfinished thought.
        prose += tags[-1].replace("<", "</")
    return "\n".join(filter(None, [prose, *texts]))


def assistant_message(reply: str, earlier: Sequence[Message]) -> Message:
    """The reply as the next message of a chat. A call that has no id is given one."""
    content, calls = read_calls(reply)
    if not calls:
        return {"role": "assistant", "content": reply}
    turn = sum(message["role"] == "assistant" for message in earlier)
    # Mistral's template wants nine letters and digits.
    calls = [{"id": f"call{turn:03}{at:02}"} | call for at, call in enumerate(calls)]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def message_text(message: Message) -> str:
    """A message for people, or for a model that has no tool calls of its own."""
    calls = message.get("tool_calls") or ()
    return written(message["content"], (call["function"] for call in calls))


def since_last_move(messages: Sequence[Message]) -> str:
    """What a role has been told since it last moved."""
    moves = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return "\n\n".join(message["content"] for message in messages[max(moves, default=-1) + 1 :])


def _well_formed(call: ToolCall) -> ToolCall:
    name = call["function"]["name"]
    name = name if _VALID_NAME.fullmatch(name) else UNREADABLE
    return tool_call(name, arguments_of(call), call.get("id"))


def with_well_formed_calls(messages: Iterable[Message]) -> list[Message]:
    """The chat with broken calls mended: a server that refused it would hide the model's loss."""
    return [
        message | {"tool_calls": list(map(_well_formed, message["tool_calls"]))}
        if message.get("tool_calls")
        else message
        for message in messages
    ]
