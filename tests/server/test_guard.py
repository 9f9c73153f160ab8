import json
import time

import httpx
import pytest
from openenv import GenericEnvClient
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sparring import Action, Space, UsageError
from sparring.server.http.limits import MAX_BODY_BYTES, Access, is_too_deep

RESET = json.dumps({"type": "reset", "data": {"task_id": "gcd"}})


def ask(socket, text):
    socket.send(text)
    return json.loads(socket.recv(30))["data"]


def socket_at(url):
    return connect(f"{url.replace('http', 'ws')}/debug/ws", proxy=None)


def test_a_token_guards_all_but_the_health_check(game, serving, monkeypatch):
    with serving(game, access=Access(token="s3cret")) as url:
        paths = ("health", "games", "metrics", "debug/catalog", "debug/health")
        assert [httpx.get(f"{url}/{path}").status_code for path in paths] == [200] + [401] * 4
        for wrong in (Space(url), Space(url, token="other")):
            with pytest.raises(UsageError, match="SPARRING_TOKEN"):
                wrong.catalog("debug")
            with pytest.raises(UsageError, match="SPARRING_TOKEN"):
                wrong.reset("debug", {})
        with GenericEnvClient(url, headers={"Authorization": "Bearer s3cret"}).sync() as env:
            assert not env.reset().done
        monkeypatch.setenv("SPARRING_TOKEN", "s3cret\n")
        for right in (Space(url), Space(url, hub_token="hf_private")):
            assert right.catalog("debug") and right.reset("debug", {})


def test_the_hubs_token_is_sent_only_when_it_is_asked_for(monkeypatch):
    from sparring.client.hub.tokens import token_headers

    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    monkeypatch.delenv("SPARRING_ANSWER_KEY")
    assert token_headers() == {}
    monkeypatch.setenv("SPARRING_HF_TOKEN", "hf_private")
    assert token_headers() == {"authorization": "Bearer hf_private"}


def test_size_and_nesting_are_refused_with_their_limits(url):
    def chunks():
        yield from [b" " * (1 << 20)] * ((MAX_BODY_BYTES >> 20) + 1)

    for body in (b" " * (MAX_BODY_BYTES + 1), chunks()):
        answer = httpx.post(f"{url}/debug/episodes", content=body)
        assert answer.status_code == 413 and "8 MB" in answer.text
    assert "32 levels" in httpx.post(f"{url}/debug/episodes", content="[" * 100_000).text
    with socket_at(url) as socket:
        assert ask(socket, '{"data":' + "[" * 100_000)["code"] == "TOO_DEEP"
        assert ask(socket, b"binary")["code"] == ask(socket, "[1]")["code"] == "INVALID_JSON"
        assert ask(socket, RESET)["observation"]["task_id"] == "gcd"
    assert not is_too_deep(json.dumps({"message": '\\"' + "[{" * 1000, "list": [[]] * 1000}))


def test_the_rate_limit_refuses_and_our_client_backs_off(game, serving):
    with serving(game, access=Access(max_rate=3)) as url, httpx.Client(base_url=url) as http:
        refused = next(r for r in map(http.get, ["/health"] * 50) if r.status_code == 429)
        assert "3 requests a second" in refused.text and refused.headers["retry-after"]
        with Space(url).env("debug") as env:
            env.reset(task_id="gcd", max_turns=9)
            turns = [env.step(Action(message="")).observation.turn for _ in range(5)]
        assert turns == [1, 2, 3, 4, 5]


def test_neither_silence_nor_mcp_holds_a_place(game, serving):
    with serving(game, access=Access(max_connections=1, idle_seconds=0.3)) as url:
        call = {"jsonrpc": "2.0", "id": 1, "method": "openenv/session/create", "params": {}}
        assert httpx.post(f"{url}/debug/mcp", json=call).json()["result"]["session_id"]
        with socket_at(url) as abandoned:
            assert "observation" in ask(abandoned, RESET)
            with Space(url).env("debug") as slow:
                slow.reset(task_id="gcd")
                time.sleep(0.6)  # As a generation that outlasts the idle limit does.
                assert slow.step(Action(message="")).observation.turn == 1
            with pytest.raises(ConnectionClosed, match="idle for too long"):
                abandoned.recv(30)


def test_metrics_count_episodes_and_calls(url, space):
    def count(name):
        lines = httpx.get(f"{url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    names = (
        'sparring_episodes_total{game="debug",outcome="not_fixed"}',
        'sparring_call_seconds_count{call="step",game="debug"}',
    )
    before = list(map(count, names))
    with space.env("debug") as env:
        env.reset(task_id="gcd", max_turns=2)
        for _ in range(2):
            env.step(Action(message=""))
    assert list(map(count, names)) == [before[0] + 1, before[1] + 2]


@pytest.mark.parametrize("route", ["episodes", "reply", "recheck", "task_hashes", "reset", "step"])
@pytest.mark.parametrize("value", ["NaN", "-Infinity", '"\\ud83d"', "1e999"])
def test_json_that_cannot_be_quoted_back_is_still_refused_clearly(url, route, value):
    fields = ("player", "options", "task_ids", "seed", "action")
    body = "{" + ", ".join(f'"{name}": {value}' for name in fields) + "}"
    headers = {"content-type": "application/json"}
    response = httpx.post(f"{url}/debug/{route}", content=body, headers=headers)
    assert response.status_code in (400, 422) and response.json()["detail"]
