"""A game's HTTP and websocket routes: OpenEnv's, and those that Sparring adds."""

import json
import threading
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Literal, get_args
from weakref import WeakKeyDictionary

from cachetools import LRUCache, cached
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from openenv.core.env_server import HTTPEnvServer
from pydantic import BaseModel, ConfigDict, Field

from sparring.errors import NeedsAnswerKey, SparringError, UsageError
from sparring.messages import assistant_message
from sparring.models import (
    MAX_HASHED_TASKS,
    Action,
    CatalogPage,
    Episode,
    GameInfo,
    Observation,
    RecheckReport,
    SetsTask,
    State,
    TrainingHints,
)
from sparring.server.actions import ReceivedAction
from sparring.server.environment import (
    GameEnvironment,
    callers_session,
    record_episode,
    task_info,
)
from sparring.server.games.core.base import Game, Level
from sparring.server.games.core.catalog import Catalog
from sparring.server.games.core.cheats import TEACHER, players_for
from sparring.server.games.core.resets import game_for, unaliased
from sparring.server.games.core.tools import TOOL_RULES_REVISION
from sparring.server.games.desk.game import DeskGame
from sparring.server.games.session import Session, has_teacher
from sparring.server.http.mcp import add_mcp_routes

MAX_SESSIONS = 1024
MAX_SAMPLE_INPUTS = 100

_PAGES_KEPT = 16
# A refresh makes a new catalogue, so nothing here can go stale.
_rows: WeakKeyDictionary[Catalog, dict[str, bytes]] = WeakKeyDictionary()


@cached(LRUCache(_PAGES_KEPT), condition=threading.Condition())
def catalog_page(
    catalog: Catalog, filters: tuple[str | None, ...], offset: int, limit: int | None
) -> bytes:
    """The body of `GET /catalog`. Each task is turned into JSON once."""
    tasks, rows = catalog.select(*filters), _rows.setdefault(catalog, {})
    shown = tasks[offset:][:limit]
    for task in shown:
        if task.task_id not in rows:
            rows[task.task_id] = task_info(task).model_dump_json().encode()
    return b'{"total":%d,"tasks":[%b]}' % (len(tasks), b",".join(rows[t.task_id] for t in shown))


class EpisodeRequest(BaseModel):
    """A player's name. Every other field is a reset option."""

    model_config = ConfigDict(extra="allow")
    player: str


class TaskIds(BaseModel):
    task_ids: list[str] = Field(max_length=MAX_HASHED_TASKS)


class MovesSoFar(BaseModel):
    model_config = ConfigDict(extra="forbid")
    options: dict[str, Any]
    replies: list[str] = Field([], max_length=100, description="The moves made so far")

    def replayed(self, game: Game[Any]) -> Session:
        session = callers_session(game, self.options)
        for reply in self.replies:
            session.step(reply)
        return session


class ReplyRequest(MovesSoFar):
    player: str


def _is_built_in(source: str) -> bool:
    return source.partition(":")[0] == "builtin" or source == "desk:bank"


def game_info(game: Game[Any]) -> GameInfo:
    players = {role: players_for(game, role) for role in game.roles}
    cheats = {
        role: [name for name, player in own.items() if player.cheat]
        for role, own in players.items()
    }
    honest = [name for name, player in players[game.default_role].items() if not player.cheat]
    sources = {task.source for task in game.catalog.select()}
    return GameInfo(
        name=game.name,
        description=game.description,
        roles=game.roles,
        default_role=game.default_role,
        tasks=game.catalog.counts(),
        options=game.options_type.model_json_schema()["properties"],
        players=[TEACHER, *honest] if has_teacher(game) else honest,
        cheats=cheats,
        lucky_cheats={r: [name for name in cheats[r] if players[r][name].lucky] for r in cheats},
        reply_tokens=dict(game.reply_tokens),
        sets_task=SetsTask(**asdict(game.sets_task)) if game.sets_task else None,
        unpaid_roles=list(game.unpaid_roles),
        training_modes={mode: dict(options) for mode, options in game.training_modes.items()},
        presets={name: dict(changes) for name, changes in game.presets.items()},
        rules_version=game.rules_version,
        tool_rules_revision=TOOL_RULES_REVISION,
        levels=[level for level in get_args(Level) if game.catalog.select(None, level)],
        own_sources=sorted(source for source in sources if not _is_built_in(source)),
        training=TrainingHints.model_validate(asdict(game.training)),
        is_desk=isinstance(game, DeskGame),
        with_tools=None if game.with_tools is game else game_info(game.with_tools),
    )


def play_episode(game: Game[Any], player: str, options: dict[str, Any]) -> Episode:
    """With several roles, a cheat plays those that it is made for, and `scripted` the others."""
    session = callers_session(game, options)
    roles = [
        r
        for r in session.client_roles
        if player == TEACHER or player in players_for(session.game, r)
    ]

    def next_reply() -> str:
        return session.reply_of(player if session.match.role in roles or not roles else "scripted")

    return record_episode(game.name, session, next_reply)


class _AsciiResponse(JSONResponse):
    """An error may quote half of a surrogate pair, which UTF-8 cannot hold."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, NeedsAnswerKey):
        return _AsciiResponse({"detail": str(error)}, 403)
    return _AsciiResponse({"detail": str(error)}, 400 if isinstance(error, UsageError) else 500)


def _explain_invalid(request: Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer quotes the input, which fails on one that JSON cannot hold, as NaN."""
    assert isinstance(error, RequestValidationError)
    problems = [
        {key: problem[key] for key in ("type", "loc", "msg")} for problem in error.errors()[:20]
    ]
    return _AsciiResponse({"detail": problems}, 422)


def game_app(game: Game[Any], max_connections: int | None = None) -> FastAPI:
    """A whole OpenEnv endpoint. Its version is that of OpenEnv's HTTP standard."""
    app = FastAPI(title=f"Sparring: {game.name}", description=game.description, version="1.0.0")
    app.add_exception_handler(SparringError, _explain)
    app.add_exception_handler(RequestValidationError, _explain_invalid)
    add_mcp_routes(app, game, max_connections or MAX_SESSIONS)  # Before OpenEnv's own.
    HTTPEnvServer(
        partial(GameEnvironment, game),
        ReceivedAction,
        Observation,
        max_concurrent_envs=max_connections or MAX_SESSIONS,
        env_name=game.name,
        state_cls=State,
    ).register_routes(app)
    one_recheck = threading.Lock()  # Each takes seconds, and episodes must not wait behind many.

    @app.get("/catalog", response_model=CatalogPage)
    def catalog(
        split: Literal["train", "validation", "test", ""] = "",
        difficulty: Literal["starter", "easy", "medium", "hard", ""] = "",
        source: str = "",
        tag: str = "",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int | None, Query(ge=0)] = None,
        tools: bool = False,
    ) -> Response:
        """With `tools`, or with a source of theirs, it lists the tasks that `tools=true` draws."""
        is_elsewhere = source and not game.catalog.select(None, None, source)
        filters = split or None, difficulty or None, source or None, tag or None
        page = catalog_page(
            (game.with_tools if tools or is_elsewhere else game).catalog, filters, offset, limit
        )
        return Response(page, media_type="application/json")

    @app.post("/task_hashes")
    def task_hashes(request: TaskIds) -> dict[str, str]:
        """What each task's `task_hash` is now. An evaluation pins its tasks with these."""
        ids = {name: unaliased(game, name) for name in request.task_ids}
        games = {name: game_for(game, {"task_id": task_id}) for name, task_id in ids.items()}
        return {name: own.task_hash(own.catalog[ids[name]]) for name, own in games.items()}

    @app.get("/sample_inputs")
    def sample_inputs(
        task_id: str,
        n: Annotated[int, Query(ge=0, le=MAX_SAMPLE_INPUTS)] = 6,
        seed: Annotated[int, Query(ge=0)] = 0,
    ) -> dict[str, list[str]]:
        """Up to `n` distinct inputs, as Python literals. None is in the hidden batch."""
        return {"inputs": game.sample_inputs(game.catalog[unaliased(game, task_id)], n, seed)}

    @app.post("/episodes")
    def episodes(request: EpisodeRequest) -> Episode:
        """The episode that a built-in player plays."""
        return play_episode(game, request.player, request.model_extra or {})

    @app.post("/reply")
    def reply(request: ReplyRequest) -> Action:
        """A built-in player's next move, so that it can share an episode with a model."""
        session = request.replayed(game)
        text = session.reply_of(request.player)
        calls = assistant_message(text, session.messages).get("tool_calls")
        return Action(message=text, tool_calls=calls if session.chats else None)

    @app.post("/recheck")
    def recheck(request: MovesSoFar) -> RecheckReport:
        """Tests the last answer about 100 times as hard as grading does. The audit uses it."""
        with one_recheck:
            found = request.replayed(game).recheck()
        if found is None:
            return RecheckReport(checked=False)
        return RecheckReport(checked=True, counterexample=found.counterexample)

    return app
