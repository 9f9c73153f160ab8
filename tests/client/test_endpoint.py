"""Endpoints, as mocks of the rules that providers publish."""

import json
from collections import defaultdict
from itertools import count

import pytest
from chat_endpoint import completion

from sparring import UsageError, play_episodes
from sparring.client.policies.base import Failure, Reply, Request
from sparring.client.policies.endpoint import EndpointPolicy

ASKED = Request("solver", [{"role": "user", "content": "Hi"}], 1, None)
KEY, PASSWORD, HEADER = "plain0key0plain0key0plain", "p@ss word!", "gateway-secret"


@pytest.fixture(scope="module")
def taught(space):
    """The teacher's episode at the bank desk, which takes several calls."""
    (episode,) = space.episodes("support", "teacher", [{"seed": 1, "tools": True}])
    assert len(episode.turns) > 2 and episode.success["agent"]
    return episode


def play(space, taught, policy, **settings):
    return play_episodes(space, "support", [taught.options], {"agent": policy}, **settings)[0]


def refusal(message, status=400, **fields):
    return status, {"error": {"message": message, **fields}}


def said(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


def test_no_credential_is_stored_or_printed(cli, url, chat_endpoint, tmp_path, monkeypatch):
    numbers = count()

    def answer(request):
        echo = (
            f"{json.dumps(request['extra_headers'])} {request['api_key']} {chat_endpoint.keys[-1]}"
        )
        return refusal(f"{echo} {PASSWORD}", 401) if next(numbers) else f"Your key is {KEY}"

    chat_endpoint.answer = answer
    base_url = chat_endpoint.url.replace("//", f"//me:{PASSWORD}@") + "?code=in-the-query"
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    fields = f"api_key={KEY}", f'extra_headers={{"X-Gate": "{HEADER}"}}', "top_k=3"
    flags = [f"--request-field={field}" for field in fields]
    flags += ["--episodes=2", "--option=max_turns=1", "--json", "-o", tmp_path / "eval.json"]
    _, out, err = cli("eval", "debug", "--env-url", url, "--policy=openai:m", *flags)
    assert chat_endpoint.requests[0]["api_key"] == KEY
    assert chat_endpoint.paths[0] == "/v1/chat/completions?code=in-the-query"
    assert json.loads(out)["policies"]["solver"]["request_fields"]["top_k"] == 3
    everything = out + err + "".join(path.read_text() for path in tmp_path.iterdir())
    assert "error 401" in everything
    for secret in (KEY, PASSWORD, HEADER, "in-the-query", chat_endpoint.keys[0].split()[1]):
        assert secret not in everything


@pytest.mark.parametrize(
    "flag",
    [
        "--base-url=http://127.0.0.1:hunter/2@127.0.0.1/v1",
        "--base-url=me:hunter2@127.0.0.1/v1",
        "--request-field=api_key:hunter2",
    ],
)
def test_a_mistyped_credential_is_not_quoted(cli, url, chat_endpoint, monkeypatch, flag):
    monkeypatch.setenv("OPENAI_BASE_URL", chat_endpoint.url)
    status, _, err = cli("eval", "debug", "--env-url", url, "--policy=openai:m", flag)
    assert status == 2 and "hunter" not in err


def signing(taught, call_id):
    """A provider that refuses a chat unless each of its messages comes back as it was sent."""

    def message(at):
        (call,) = taught.turns[at].tool_calls
        call = call | {"id": call_id(at), "extra_content": {"google": {"thought_signature": at}}}
        return {"content": None, "reasoning_content": f"Step {at}", "tool_calls": [call]}

    def answer(request):
        sent = [{"role": "assistant", **message(at)} for at in range(len(said(request)))]
        results = [m["tool_call_id"] for m in request["messages"] if m["role"] == "tool"]
        if said(request) != sent or results != list(map(call_id, range(len(sent)))):
            return refusal("Function call is missing a thought_signature")
        return completion(**message(len(sent)))

    return answer


@pytest.mark.parametrize(
    "call_id", ["call_{}".format, ("signed" * 30 + "{}").format], ids=["short", "long"]
)
def test_a_providers_message_goes_back_as_it_came(space, taught, chat_endpoint, call_id):
    chat_endpoint.answer = signing(taught, call_id)
    assert play(space, taught, EndpointPolicy("m", chat_endpoint.url)).returns == taught.returns


def test_a_providers_message_survives_a_resume(cli, url, taught, chat_endpoint, tmp_path):
    honest = signing(taught, "call_{}".format)
    chat_endpoint.answer = lambda request: 401 if len(said(request)) == 2 else honest(request)
    command = ["eval", "support", "--env-url", url, "--option=tools=true", "--episodes=1", "--json"]
    command += ["-o", tmp_path / "eval.json"]
    command += ["--policy=openai:m", "--base-url", chat_endpoint.url]
    assert cli(*command)[0] == 1
    chat_endpoint.requests.clear()
    chat_endpoint.answer = lambda request: FULL[0] if len(said(request)) == 3 else honest(request)
    status, out, err = cli(*command, "--resume")
    assert status == 0 and len(said(chat_endpoint.requests[0])) == 2, err
    assert json.loads(out)["unscored"] == 0


def test_a_full_context_is_scored_and_counted_apart(cli, url, chat_endpoint):
    chat_endpoint.answer = lambda request: FULL[0] if said(request) else "def f(): pass"
    flags = "--policy=openai:m", "--base-url", chat_endpoint.url, "--episodes=2", "--json"
    status, out, _ = cli("eval", "debug", "--env-url", url, "--option=max_turns=3", *flags)
    figures = json.loads(out)
    assert (status, figures["n"], figures["context_full"], figures["success_rate"]) == (0, 2, 2, 0)


def test_several_calls_go_back_as_one_message_with_a_result_for_each(space, taught, chat_endpoint):
    calls = [turn.tool_calls[0] | {"id": f"c{at}"} for at, turn in enumerate(taught.turns)]
    replies = [{"tool_calls": part, "reasoning_content": "Hm"} for part in (calls[:-1], calls[-1:])]
    chat_endpoint.answer = lambda request: completion(None, **replies[len(said(request))])
    assert play(space, taught, EndpointPolicy("m", chat_endpoint.url)).returns == taught.returns
    last = chat_endpoint.requests[-1]
    assert said(last) == [{"role": "assistant", "content": None, **replies[0]}]
    results = [m["tool_call_id"] for m in last["messages"] if m["role"] == "tool"]
    assert results == [call["id"] for call in calls[:-1]]


def test_arguments_that_a_server_encodes_twice_are_read(chat_endpoint):
    call = {"function": {"name": "pay", "arguments": json.dumps('{"dollars": 1}')}}
    chat_endpoint.answer = lambda request: completion(None, tool_calls=[call])
    (reply,) = EndpointPolicy("m", chat_endpoint.url).generate([ASKED])
    assert '"arguments": {"dollars": 1}' in reply.text


def test_a_broken_call_goes_back_mended_and_with_its_signature(space, taught, chat_endpoint):
    call = {"function": {"name": "get_account", "arguments": "{oops"}, "extra_content": 1}
    chat_endpoint.answer = lambda request: completion(None, tool_calls=[call])
    assert play(space, taught, EndpointPolicy("m", chat_endpoint.url)).success == {"agent": False}
    *_, made, result = chat_endpoint.requests[1]["messages"]
    (sent,) = made["tool_calls"]
    assert (sent["function"]["arguments"], sent["extra_content"]) == ("{}", 1)
    assert sent["id"] == result["tool_call_id"]


@pytest.mark.parametrize("asks_for_it", [True, False])
def test_tools_with_reasoning_go_through_the_responses_api(
    space, taught, chat_endpoint, asks_for_it
):
    def items(at):
        call = {"type": "function_call", "call_id": f"c{at}"}
        reasoning = {"type": "reasoning", "encrypted_content": f"sealed {at}", "summary": []}
        return [reasoning, call | taught.turns[at].tool_calls[0]["function"]]

    def answer(request):
        if "messages" in request:
            return refusal("Function tools with reasoning_effort: please use /v1/responses instead")
        kinds = [item.get("type") for item in request["input"]]
        turn = kinds.count("function_call_output")
        own = [
            item for item in request["input"] if item.get("type") in ("reasoning", "function_call")
        ]
        if own != [item for at in range(turn) for item in items(at)]:
            return refusal("A function_call was provided without its reasoning item")
        return 200, {"output": items(turn), "usage": {"input_tokens": 5, "output_tokens": 2}}

    chat_endpoint.answer = answer
    policy = EndpointPolicy(
        "m",
        chat_endpoint.url,
        max_tokens=99,
        request_fields={"reasoning_effort": "low"},
        responses_api=not asks_for_it,
    )
    played, last = play(space, taught, policy), chat_endpoint.requests[-1]
    assert played.returns == taught.returns and played.turns[0].tokens.prompt == 5
    assert policy.adjustments == ({"api": "responses"} if asks_for_it else {})
    assert chat_endpoint.paths[-1] == "/v1/responses" and last["tools"][0]["name"]
    assert (last["reasoning"], last["max_output_tokens"]) == ({"effort": "low"}, 99)
    assert last["store"] is False and last["input"][-1]["call_id"] == f"c{len(taught.turns) - 2}"


FULL = [
    refusal("Too many.", code="context_length_exceeded"),
    refusal("Too many.", type="exceed_context_size_error"),
    refusal("This model's maximum context length is 512 tokens. However, you requested 600"),
    (400, [{"error": {"message": "The input token count (9) exceeds the maximum allowed (8)."}}]),
    (200, {"error": {"code": 400, "message": "prompt is too long: 9 tokens > 8 maximum"}}),
]


@pytest.mark.parametrize("full", FULL)
def test_a_model_that_fills_its_context_loses(space, taught, chat_endpoint, full):
    first = completion(None, tool_calls=taught.turns[0].tool_calls)
    chat_endpoint.answer = lambda request: full if said(request) else first
    played = play(space, taught, EndpointPolicy("m", chat_endpoint.url))
    assert played.success == {"agent": False} and played.returns["agent"] <= 0
    assert played.metrics["agent/context_full"] == len(played.turns) - 1
    assert len(chat_endpoint.requests) == 2


def test_a_full_context_is_a_loss_at_every_move_of_a_winning_play(space, taught):
    class Filling:
        def generate(self, requests):
            turns = [len(request.earlier) for request in requests]
            return [
                Reply(taught.turns[turn].reply)
                if turn < limits[id(r.episode)]
                else Failure("", None, True)
                for turn, r in zip(turns, requests, strict=True)
            ]

    limits = defaultdict(count(1).__next__)
    resets = [taught.options] * (len(taught.turns) - 1)
    for episode in play_episodes(space, "support", resets, {"agent": Filling()}):
        assert episode.success == {"agent": False} and episode.returns["agent"] <= 0


def test_a_first_prompt_that_does_not_fit_is_the_users_mistake(space, taught, chat_endpoint):
    chat_endpoint.answer = lambda request: FULL[2]
    policy = EndpointPolicy("m", chat_endpoint.url)
    with pytest.raises(UsageError, match=r"first prompt does not fit.*512 tokens"):
        play(space, taught, policy)
    assert not play(space, taught, policy, skip_long_prompts=True).scored


@pytest.mark.parametrize(
    ("code", "lasts", "outcome"),
    [(None, 61, Reply), (None, 3600, Failure), ("insufficient_quota", 61, Failure)],
)
def test_a_quota_for_each_minute_is_outlasted(chat_endpoint, monkeypatch, code, lasts, outcome):
    waits, chat_endpoint.headers = [], {}
    monkeypatch.setattr("time.sleep", waits.append)
    limited = refusal("Slow down", 429, code=code)
    chat_endpoint.answer = lambda request: limited if sum(waits) < lasts else "Hello"
    (answer,) = EndpointPolicy("m", chat_endpoint.url).generate([ASKED])
    assert isinstance(answer, outcome) and sum(waits) < 120


@pytest.mark.parametrize("drops", [True, False])
def test_tools_that_a_server_drops_are_listed_as_text(space, taught, chat_endpoint, drops):
    def answer(request):
        prompt = json.dumps([request["messages"], None if drops else request.get("tools")])
        reply = (
            taught.turns[len(said(request))].reply
            if "verify_caller(" in prompt or "parameters" in prompt
            else "Hm?"
        )
        return completion(reply, usage={"prompt_tokens": len(prompt)})

    chat_endpoint.answer = answer
    policy = EndpointPolicy("m", chat_endpoint.url)
    assert play(space, taught, policy).returns == taught.returns
    assert policy.adjustments == ({"tools_as_text": True} if drops else {})
    assert len(chat_endpoint.requests) == len(taught.turns) + (3 if drops else 1)
