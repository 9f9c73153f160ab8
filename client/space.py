"""A Sparring server, by its bare URL: its games, its catalogues and its built-in players."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import httpx
from more_itertools import chunked
from pydantic import TypeAdapter
from tenacity import Retrying

from sparring.answer_key import revealing_use
from sparring.client.env import SparringEnv
from sparring.client.hub.tokens import token_headers
from sparring.client.parallel import in_parallel
from sparring.client.waiting import DEFAULT_WAIT_SECONDS, retry_settings
from sparring.credentials import redacted
from sparring.errors import NeedsAnswerKey, SparringError, UsageError
from sparring.models import (
    MAX_HASHED_TASKS,
    AdapterInfo,
    CatalogPage,
    Episode,
    GameInfo,
    McpEpisode,
    RecheckReport,
    RefreshReport,
    TaskInfo,
)

_STARTING = (429, 502, 503, 504)
_ADDING_GAMES = "A pack or a desk of your own is served only with --tasks"


class Space:
    """Each request waits up to `wait_seconds` for a server that is still starting.

    `token` is the server's own, `hub_token` opens a private Space, and `answer_key` opens the
    answers of held-out tasks. By default they are SPARRING_TOKEN, SPARRING_HF_TOKEN and
    SPARRING_ANSWER_KEY.
    """

    def __init__(
        self,
        url: str,
        wait_seconds: float = DEFAULT_WAIT_SECONDS,
        token: str | None = None,
        hub_token: str | None = None,
        answer_key: str | None = None,
    ) -> None:
        self.headers = token_headers(token, hub_token, answer_key)
        self._tokens = token, hub_token
        self.url = url.strip().rstrip("/")
        self._wait_seconds = wait_seconds
        try:
            parsed = httpx.URL(self.url)
        except httpx.InvalidURL:
            raise UsageError(f"{redacted(url)!r} is not a URL") from None
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise UsageError(
                f"{redacted(url)!r} is not a server's URL, such as http://127.0.0.1:7860"
            )
        is_local = parsed.host in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            base_url=self.url, headers=self.headers, timeout=120, trust_env=not is_local
        )

    def _send(self, method: str, path: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, path, **request)
        except httpx.TransportError as error:
            raise ConnectionError(str(error)) from None
        is_json = "json" in response.headers.get("content-type", "")
        # A Space that is waking answers with a page of its own.
        is_foreign = not is_json and not response.is_client_error
        if response.status_code in _STARTING or (is_foreign and not response.is_redirect):
            raise ConnectionError(f"it answers {response.status_code}, but not as Sparring does")
        if response.is_success:
            return response.json()
        if response.status_code == 403 and is_json:
            raise NeedsAnswerKey(str(response.json().get("detail")))
        if response.status_code in (400, 401, 410, 413, 422) and is_json:
            raise UsageError(str(response.json().get("detail")))
        if response.status_code in (404, 405):
            raise UsageError(
                f"{redacted(self.url)} has no {path}: give the bare URL of a Sparring server. "
                "A private Space needs SPARRING_HF_TOKEN"
            )
        raise SparringError(
            f"{redacted(self.url)}{path} answered {response.status_code}: {response.text:.200}"
        )

    def _request(self, method: str, path: str, **request: Any) -> Any:
        retrying = Retrying(**retry_settings(self.url, self._wait_seconds))
        return retrying(self._send, method, path, **request)

    @cached_property
    def games(self) -> list[GameInfo]:
        return TypeAdapter(list[GameInfo]).validate_python(self._request("GET", "/games"))

    def adapters(self) -> list[AdapterInfo]:
        """Each can be downloaded from `/adapters/GAME/ROLE.zip`."""
        return TypeAdapter(list[AdapterInfo]).validate_python(self._request("GET", "/adapters"))

    def has_answer_key(self) -> bool:
        """Whether the server accepts the key that this client sends."""
        return bool(self._request("GET", "/answer_key")["accepted"])

    def check_answer_key(
        self, game: str, split: str | None, options: Mapping[str, Any], players: Iterable[str] = ()
    ) -> None:
        """Raises NeedsAnswerKey if the server would refuse this play. No split means all of them.

        `players` are the built-in players that will take part.
        """
        info = self.game(game).under(options)
        task_option = info.sets_task.option if info.sets_task else None
        use = revealing_use(options, info.default_role, task_option, players)
        splits = [split] if split else [name for name, count in info.tasks.items() if count]
        if use and any(name != "train" for name in splits) and not self.has_answer_key():
            raise NeedsAnswerKey.to(use)

    def check_health(self) -> None:
        self._request("GET", "/health")

    def is_up(self) -> bool:
        """Asks once, and does not wait for a server that is starting."""
        try:
            self._send("GET", "/health", timeout=10)
        except (ConnectionError, SparringError):
            return False
        return True

    def game(self, name: str) -> GameInfo:
        for game in self.games:
            if game.name == name:
                return game
        names = ", ".join(game.name for game in self.games)
        raise UsageError(f"unknown game {name!r}: this server has {names}. {_ADDING_GAMES}")

    def env(self, game: str) -> SparringEnv:
        return SparringEnv(f"{self.url}/{game}", self._wait_seconds, headers=self.headers)

    def catalog(self, game: str, **filters: str | bool | None) -> list[TaskInfo]:
        """The filters are `split`, `difficulty`, `source` and `tag`, and `tools` as in a reset."""
        given = {name: value for name, value in filters.items() if value}
        return CatalogPage(**self._request("GET", f"/{game}/catalog", params=given)).tasks

    def task_hashes(self, game: str, task_ids: Iterable[str]) -> dict[str, str]:
        """Each task's hash as it is now."""
        hashes: dict[str, str] = {}
        for part in chunked(dict.fromkeys(task_ids), MAX_HASHED_TASKS):
            hashes |= self._request("POST", f"/{game}/task_hashes", json={"task_ids": part})
        return hashes

    def refresh(self) -> RefreshReport:
        """Have the server read its task sources again. This waits out its rate limit."""
        # A large source takes minutes to vet, and the rate limit outlasts a short --wait.
        retrying = Retrying(**retry_settings(self.url, self._wait_seconds + 10))
        report = RefreshReport(**retrying(self._send, "POST", "/tasks/refresh", timeout=900))
        vars(self).pop("games", None)
        return report

    def reset(self, game: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options as the server resolves them. Raises UsageError if it refuses them."""
        with self.env(game) as env:
            resolved: dict[str, Any] = env.reset(**options).observation.options
        return resolved

    def episodes(
        self, game: str, player: str, resets: Sequence[Mapping[str, Any]]
    ) -> list[Episode]:
        """What a built-in player plays, for each set of reset options."""

        def play(options: Mapping[str, Any]) -> Episode:
            body = {**options, "player": player}
            return Episode(**self._request("POST", f"/{game}/episodes", json=body))

        return in_parallel(play, resets, 4)

    def reply(self, player: str, episode: Episode) -> str:
        """A built-in player's next move in an episode that is in play."""
        replies = [turn.reply for turn in episode.turns]
        body = {"player": player, "options": episode.options, "replies": replies}
        return str(self._request("POST", f"/{episode.game}/reply", json=body)["message"])

    def open_mcp_episode(self, game: str, options: Mapping[str, Any]) -> McpEpisode:
        """Starts an episode for an agent that speaks MCP. Give it `url + mcp_path`."""
        return McpEpisode(**self._request("POST", f"/{game}/mcp_episodes", json=dict(options)))

    def read_mcp_episode(self, opened: McpEpisode) -> Episode:
        """As far as it has been played. Its `outcome` is None until it ends."""
        return Episode(**self._request("GET", opened.result_path))

    def without_answer_key(self) -> "Space":
        """The same server, as any other player meets it."""
        return Space(self.url, self._wait_seconds, *self._tokens, answer_key="")

    def recheck(
        self, game: str, options: Mapping[str, Any], replies: Sequence[str]
    ) -> RecheckReport:
        """Has the last answer of an episode tested far harder than grading tests it."""
        body = {"options": options, "replies": replies}
        return RecheckReport(**self._request("POST", f"/{game}/recheck", json=body))
