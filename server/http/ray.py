"""The games as Ray Serve replicas, for `serve run` and for a cluster's config. It has no UI."""

import os
import time
from collections.abc import Mapping
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve

from sparring.errors import UsageError
from sparring.server.games.registry import load_games
from sparring.server.http.api import api_app
from sparring.server.http.limits import Access, isolation_risk
from sparring.server.sandbox import Sandbox

# A websocket is one request for as long as it is open, and Ray's default is five at a time.
_REQUESTS_PER_REPLICA = 1024


class _LastRefresh:
    def __init__(self) -> None:
        self._stamp = 0

    def latest(self) -> int:
        return self._stamp

    def announce(self) -> None:
        self._stamp = time.time_ns()


class _ActorSignal:
    """The actor outlives any replica. If it restarts, every replica refreshes once."""

    def __init__(self) -> None:
        kind: Any = ray.remote(_LastRefresh)
        self._actor = kind.options(
            name="sparring-last-refresh",
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            max_restarts=-1,
            max_task_retries=-1,
        ).remote()

    async def latest(self) -> int:
        return int(await self._actor.latest.remote())

    async def announce(self) -> None:
        await self._actor.announce.remote()


def _replica_app(sources: list[str], allow_unisolated: bool, answer_key: str) -> FastAPI:
    sandbox = Sandbox()
    if (risk := isolation_risk(sandbox, sources)) and not allow_unisolated:
        raise UsageError(f"{risk}. Set the argument allow_unisolated to insist")
    access = Access(os.environ.get("SPARRING_TOKEN"), answer_key=answer_key)
    return api_app(load_games(sources, sandbox), access, _ActorSignal())


def build(arguments: Mapping[str, Any]) -> Any:
    """It takes `tasks` (a list, or text with commas), `replicas` and `allow_unisolated`."""
    tasks = arguments.get("tasks") or []
    sources = tasks.split(",") if isinstance(tasks, str) else list(tasks)
    insists = str(arguments.get("allow_unisolated")).lower() == "true"
    answer_key = Access().answer_key  # Chosen here, so that all replicas share it.

    @serve.ingress(lambda: _replica_app(sources, insists, answer_key))
    class Sparring:
        pass

    deployment: Any = serve.deployment(
        Sparring,
        num_replicas=int(arguments.get("replicas", 2)),
        max_ongoing_requests=_REQUESTS_PER_REPLICA,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind()
