"""A game as a task for Inspect. It needs the extra `inspect`."""

from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model, messages_from_openai
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolInfo

from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.errors import SparringError, UsageError
from sparring.messages import (
    MAX_REPLY_CHARS,
    UNREADABLE,
    tool_call,
    with_well_formed_calls,
    written,
)
from sparring.models import Action, Observation


async def _chat(seen: Observation) -> Any:
    messages: Any = with_well_formed_calls(seen.messages)
    return await messages_from_openai(messages)


async def _move(state: TaskState, seen: Observation) -> Action:
    tools = [ToolInfo.model_validate(tool["function"]) for tool in seen.tools or ()]
    state.output = await get_model().generate(await _chat(seen), tools=tools)
    answer = state.output.message
    calls = [
        tool_call(UNREADABLE if call.parse_error else call.function, call.arguments, call.id)
        for call in answer.tool_calls or ()
    ]
    return Action(message=written(answer.text, calls)[:MAX_REPLY_CHARS])


@solver
def play_episode(url: str, game: str) -> Solver:
    """An episode that the server cannot grade is a sample's error, and not a score of zero."""
    space = Space(url)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        total = 0.0
        async with space.env(game) as env:
            seen = (await env.reset(**state.metadata)).observation
            while not seen.done:
                seen = (await env.step(await _move(state, seen))).observation
                if seen.reward is None:
                    raise SparringError("the server could not grade this episode")
                total += seen.reward
        state.messages = await _chat(seen)
        success = seen.success[seen.options["role"]]
        state.store.set("score", {"success": float(success), "return": total})
        state.store.set("outcome", seen.outcome)
        return state

    return solve


@scorer(metrics={"*": [mean(), stderr()]})
def server_reward() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=state.store.get("score"), explanation=state.store.get("outcome"))

    return score


def game_task(
    url: str, game: str, split: str = "test", episodes: int = 100, seed: int = 0, **options: Any
) -> Task:
    """The episodes are those that `sparring eval` draws. `options` are reset options."""
    if options.get("role") == "all":
        raise UsageError("Inspect scores one role: name it, and the server plays the others")
    resets = draw_episodes(Space(url), game, split, episodes, seed, {"tools": True, **options})
    samples = [Sample(input=reset["task_id"], metadata=reset) for reset in resets]
    return Task(samples, solver=play_episode(url, game), scorer=server_reward(), name=game)
