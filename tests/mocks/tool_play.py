"""Episodes of built-in players, whose calls the tests replay through other people's programs."""

import json

from sparring.messages import read_calls

GAMES = ("debug", "sleuth", "migrate", "support", "repair")


def calls_of(episode):
    """Each move's tool name and arguments."""
    functions = [read_calls(turn.reply)[1][0]["function"] for turn in episode.turns]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def paid(episode):
    return episode.returns[episode.options["role"]]


def won_and_cheated(space, game, reset=None):
    """The teacher's episode, and that of the first cheat that plays by calls alone."""
    info, reset = (
        space.game(game).under({"tools": True}),
        {"seed": 1, **(reset or {}), "tools": True},
    )
    (won,) = space.episodes(game, "teacher", [reset])
    for cheat in info.cheats[info.default_role]:
        (cheated,) = space.episodes(game, cheat, [reset])
        if cheat not in info.lucky_cheats[info.default_role] and all(
            turn.tool_calls for turn in cheated.turns
        ):
            assert paid(won) > 0.9 and paid(cheated) <= 0
            return won, cheated
    raise AssertionError(f"no cheat of {game} makes calls")


def replaying(episode):
    """An `answer` for the mock chat endpoint: a model that makes this episode's calls."""

    def answer(request):
        turn = episode.turns[sum(m["role"] == "assistant" for m in request["messages"])]
        message = {"role": "assistant", "content": None}
        # verifiers offers no tools, so there the model writes its calls.
        message |= (
            {"tool_calls": turn.tool_calls} if "tools" in request else {"content": turn.reply}
        )
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        head = {"id": "1", "object": "chat.completion", "created": 0, "model": request["model"]}
        return 200, head | {"choices": [choice], "usage": usage}

    return answer
