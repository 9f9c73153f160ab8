"""The official MCP client, and OpenEnv's own clients, against a real server."""

import asyncio
import os
import time

import httpx
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from openenv import AutoEnv
from openenv.core import CallToolAction
from openenv.core.mcp_client import MCPToolClient
from tool_play import GAMES, calls_of, paid, won_and_cheated

from sparring import Space
from sparring.server.http.limits import Access
from sparring.server.http.mcp_sessions import McpSessions, UnknownSession


async def play_over_mcp(url, episode):
    async with (
        streamable_http_client(f"{url}/{episode.game}/mcp") as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        task = await session.call_tool("reset", episode.options)
        assert episode.turns[0].messages[-1]["content"] in task.content[0].text
        listed = {tool.name: tool.inputSchema for tool in (await session.list_tools()).tools}
        for tool in episode.turns[0].tools:
            assert listed[tool["function"]["name"]] == tool["function"]["parameters"]
        results = [await session.call_tool(*call) for call in calls_of(episode)]
        assert results[-1].structuredContent["done"]
        late = await session.call_tool(*calls_of(episode)[-1])
        assert late.isError and "the episode is over" in late.content[0].text
        return sum(result.structuredContent["reward"] for result in results)


async def play_with_openenvs_client(url, episode):
    async with MCPToolClient(f"{url}/{episode.game}") as env:
        await env.reset(**episode.options)
        assert calls_of(episode)[0][0] in [tool.name for tool in await env.list_tools()]
        steps = [
            await env.step(CallToolAction(tool_name=name, arguments=arguments))
            for name, arguments in calls_of(episode)
        ]
        assert steps[-1].done
        await env.reset(**episode.options)
        assert await env.call_tool(calls_of(episode)[0][0], **calls_of(episode)[0][1])
        return sum(step.reward for step in steps)


@pytest.mark.parametrize("game", GAMES)
def test_each_client_is_paid_what_the_teacher_and_a_cheat_are(url, space, game):
    for episode in won_and_cheated(space, game):
        assert asyncio.run(play_over_mcp(url, episode)) == paid(episode)
        assert asyncio.run(play_with_openenvs_client(url, episode)) == paid(episode)
        auto = AutoEnv.from_env("sparring", base_url=f"{url}/{game}", skip_install=True)
        with auto.sync() as env:
            env.reset(**episode.options)
            steps = [env.step({"tool_calls": turn.tool_calls}) for turn in episode.turns]
        assert sum(step.reward for step in steps) == paid(episode)


def rpc(url, method, session=None, **params):
    headers = {"mcp-session-id": session} if session else {}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx.post(f"{url}/debug/mcp", json=body, headers=headers)


def test_abandoned_sessions_hold_no_slot_and_make_way_for_new_ones(game, serving):
    with serving(game, access=Access(max_connections=2)) as url:
        sessions = [rpc(url, "initialize").headers["mcp-session-id"] for _ in range(12)]
        assert Space(url, wait_seconds=0).reset("debug", {"seed": 1})
        assert rpc(url, "tools/call", sessions[0], name="reset").status_code == 404
        assert not rpc(url, "tools/call", sessions[-1], name="reset").json()["result"]["isError"]


def test_an_idle_session_expires(game):
    sessions = McpSessions(game, "idle", most=5, idle_seconds=60)
    name = sessions.create()
    os.utime(sessions._path(name), (time.time() - 61,) * 2)
    with pytest.raises(UnknownSession), sessions.saved(name):
        pass


def test_wrong_use_is_explained(url):
    session = rpc(url, "initialize").headers["mcp-session-id"]

    def complaint(name, **arguments):
        result = rpc(url, "tools/call", session, name=name, arguments=arguments).json()["result"]
        assert result["isError"]
        return result["content"][0]["text"]

    assert "call reset first" in complaint("submit_fix", code="")
    assert "unknown option 'colour'" in complaint("reset", colour=1)
    rpc(url, "tools/call", session, name="reset")
    assert "Unknown tool 'fly'" in complaint("fly")
    assert "initialize first" in rpc(url, "tools/call", name="reset").text
    assert rpc(url, "tools/list", "../../etc").status_code == 404
    assert "one JSON-RPC request" in httpx.post(f"{url}/debug/mcp", content=b"[").text


def stateless(address, method, revision="2026-07-28", **params):
    meta = {"protocolVersion": revision, "clientCapabilities": {}}
    params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"mcp-protocol-version": revision, "mcp-method": method}
    return httpx.post(address, json=body, headers=headers).json()


def test_the_revision_with_no_sessions_plays_by_a_handle(url, space):
    address, (won, _) = f"{url}/debug/mcp", won_and_cheated(space, "debug")
    assert "2026-07-28" in stateless(address, "server/discover")["result"]["supportedVersions"]
    assert stateless(address, "tools/list", "2099-01-01")["error"]["code"] == -32022
    listed = {tool["name"]: tool for tool in stateless(address, "tools/list")["result"]["tools"]}
    assert listed["submit_fix"]["inputSchema"]["required"] == ["episode_handle", "code"]

    def call(name, **arguments):
        return stateless(address, "tools/call", name=name, arguments=arguments)["result"]

    handle = call("reset", **won.options)["structuredContent"]["episode_handle"]
    ((name, arguments),) = calls_of(won)
    assert "episode_handle is missing" in call(name, **arguments)["content"][0]["text"]
    result = call(name, episode_handle=handle, **arguments)
    assert result["resultType"] == "complete" and result["structuredContent"]["reward"] == paid(won)


async def play_one_episode(address, calls):
    async with (
        streamable_http_client(address) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        listed = [tool.name for tool in (await session.list_tools()).tools]
        return listed, [await session.call_tool(*call) for call in calls]


def test_one_episodes_address_has_no_reset_and_needs_no_token_or_key(game, serving):
    with serving(game, access=Access(token="secret")) as url:
        space = Space(url, token="secret")
        reset = {"split": "test", "seed": 1, "role": "proposer", "tools": True}
        (won,) = space.episodes("debug", "teacher", [reset])
        opened = space.open_mcp_episode("debug", reset)
        address = url + opened.mcp_path
        listed, (task, left) = asyncio.run(
            play_one_episode(address, [("read_task", {}), ("reset", {})])
        )
        assert listed == ["read_task", "submit_bug"] and left.isError
        assert won.turns[0].messages[-1]["content"] in task.content[0].text
        assert space.read_mcp_episode(opened).outcome is None

        own_id = address.rpartition("/")[2]
        assert httpx.get(url + opened.result_path).status_code == 401
        assert rpc(url, "tools/call", own_id, name="reset").status_code == 401
        assert httpx.delete(address).status_code == 405
        assert httpx.post(f"{url}/debug/mcp/{'0' * 32}", json={"id": 1, "method": "ping"}).is_error
        ((name, arguments),) = calls_of(won)
        assert stateless(address, "tools/call", name=name, arguments=arguments)["result"]["content"]
        result = space.read_mcp_episode(opened)
        assert (result.task_id, result.returns) == (won.task_id, won.returns)
