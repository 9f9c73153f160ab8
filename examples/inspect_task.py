"""inspect eval examples/inspect_task.py -T game=support --model openai/MODEL"""

from inspect_ai import Task, task

from sparring.client.integrations.inspect import game_task


@task  # type: ignore[untyped-decorator, unused-ignore]
def sparring(url: str = "http://127.0.0.1:7860", game: str = "debug", episodes: int = 100) -> Task:
    return game_task(url, game, episodes=episodes)
