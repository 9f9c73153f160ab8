"""One seat's side of an episode that is played with tools, as a chat in OpenAI's form."""

from collections.abc import Sequence

from sparring.server.games.tools import BadCall, Tool, chosen
from sparring.tool_calls import Message, assistant_message

INSTRUCTION = "Make each move by calling one tool."


class ToolChat:
    """The match keeps its transcript as text. What it says after a call is that call's result."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.tools = tools
        self._moves: list[Message] = []
        self._problems: list[str] = []

    @property
    def last_problem(self) -> str:
        """What was wrong with the last call, if anything."""
        return self._problems[-1] if self._problems else ""

    def hear(self, reply: str) -> str:
        """The text to play. A bad call wastes the turn, as an empty reply does."""
        move, problem = assistant_message(reply, self._moves), ""
        if calls := move.get("tool_calls"):
            try:
                called, arguments = chosen(self.tools, calls)
                reply = called.as_text(**arguments)
            except BadCall as error:
                reply, problem = "", f"Error: {error}"
        self._moves.append(move)
        self._problems.append(problem)
        return reply

    def messages(self, transcript: Sequence[Message], ending: str) -> list[Message]:
        """`ending` is the result of a call that the match has not answered, since it is over."""
        answers: list[list[Message]] = [[]]
        for message in transcript:
            if message["role"] == "assistant":
                answers.append([])
            else:
                answers[-1].append(message)
        chat = [
            m | {"content": f"{m['content']}\n{INSTRUCTION}"} if m["role"] == "system" else m
            for m in answers[0]
        ]
        for move, problem, answer in zip(self._moves, self._problems, answers[1:], strict=False):
            chat.append(move)
            if "tool_calls" not in move:
                chat += answer
                continue
            said = [message["content"] for message in answer] or [ending]
            *earlier, last = move["tool_calls"]
            chat += [_result(call, problem) for call in earlier]
            chat.append(_result(last, "\n".join(filter(None, [problem, *said]))))
        return chat


def _result(call: Message, content: str) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
