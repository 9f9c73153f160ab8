"""A score counts every failure of the model, and says when too much went unscored."""

import json
import threading
from itertools import count, cycle

import pytest
from chat_endpoint import completion

from sparring import Episode
from sparring.training.evaluation.evaluate import Evaluation, pass_rates, wilson_interval


@pytest.fixture
def evaluate(cli, url, space, chat_endpoint):
    """Evaluates the endpoint on one task, whose teacher's reply is `evaluate.right`."""
    task = space.catalog("debug", split="test")[0].task_id

    def evaluate(*flags, episodes=3):
        command = ["eval", "debug", "--env-url", url, "--episodes", episodes, "--json"]
        command += ["--policy=openai:m", "--base-url", chat_endpoint.url]
        status, out, err = cli(*command, f"--option=task_id={task}", "--option=max_turns=1", *flags)
        return status, json.loads(out or "{}"), err

    evaluate.right = space.episodes("debug", "teacher", [{"task_id": task}])[0].turns[0].reply
    return evaluate


def answering(endpoint, *answers):
    turns = cycle(answers)
    endpoint.answer = lambda request: next(turns)


@pytest.mark.parametrize(
    ("failure", "cut_rate"),
    [
        (completion(None, "length", reasoning_content="Hmm"), 2 / 3),
        ((200, {"choices": [{"finish_reason": "length"}]}), 2 / 3),
        (completion("x" * 100_001), 2 / 3),
        (completion(None, "content_filter"), 0),
        (completion(None, refusal="I cannot help."), 0),
        (completion("Half an emoji: \ud83d"), 0),
    ],
)
def test_a_models_failure_is_a_loss(evaluate, chat_endpoint, tmp_path, failure, cut_rate):
    answering(chat_endpoint, evaluate.right, failure, failure)
    status, figures, _ = evaluate("-o", tmp_path / "eval.json")
    assert (status, figures["n"], figures["unscored"]) == (0, 3, 0)
    assert (figures["success_rate"], figures["cut_rate"]) == pytest.approx((1 / 3, cut_rate))
    assert Evaluation.load(tmp_path / "eval.json").n == 3
    assert [path.name for path in tmp_path.iterdir()] == ["eval.json"]


@pytest.mark.parametrize(("lost", "status"), [(1, 0), (2, 1)])
def test_more_than_a_few_unscored_episodes_fail(
    evaluate, chat_endpoint, cli, tmp_path, lost, status
):
    answering(chat_endpoint, *[400] * lost, *[evaluate.right] * (20 - lost))
    found, figures, err = evaluate("-o", path := tmp_path / "eval.json", episodes=20)
    assert (found, figures["complete"], figures["unscored"]) == (status, not status, lost)
    assert ("INCOMPLETE: 2 of 20" in err and "from 90% to 100%" in err) == bool(status)
    assert cli("compare", path, path)[0] == status


def test_parts_are_joined_and_tokens_counted(evaluate, chat_endpoint):
    head, tail = evaluate.right[:20], evaluate.right[20:]
    parts = [{"type": "thinking", "text": "def broken(:"}]
    parts += [{"type": "text", "text": text} for text in (head, tail)]
    answering(chat_endpoint, completion(parts, usage={"prompt_tokens": 7, "completion_tokens": 2}))
    figures = evaluate()[1]
    assert (figures["success_rate"], figures["tokens"]) == (1, {"prompt": 21, "completion": 6})


def test_an_error_in_a_200_is_retried_or_unscored(evaluate, chat_endpoint):
    answering(chat_endpoint, (200, {"error": {"code": 502, "message": "busy"}}), evaluate.right)
    assert evaluate(episodes=1)[1]["success_rate"] == 1
    answering(chat_endpoint, (200, {"error": {"message": "no \x1b[2J credit"}}))
    status, _, err = evaluate()
    assert status == 1 and "no \ufffd[2J credit" in err and "\x1b" not in err


def test_fields_that_a_reasoning_model_refuses_are_dropped(evaluate, chat_endpoint):
    def answer(request):
        for name in {"temperature", "max_tokens"} & request.keys():
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'"}}
        return evaluate.right

    chat_endpoint.answer = answer
    _, figures, err = evaluate("--max-tokens=9", "--request-field", 'reasoning={"effort": "low"}')
    assert (figures["success_rate"], figures["policies"]["solver"]["temperature"]) == (1, None)
    last = chat_endpoint.requests[-1]
    assert (last["max_completion_tokens"], last["reasoning"]) == (9, {"effort": "low"})
    assert err.count("refuses the field") == 2
    evaluate("--request-field=temperature=null", episodes=1)
    assert "temperature" not in chat_endpoint.requests[-1]


def test_a_slow_episode_holds_up_no_other(evaluate, chat_endpoint):
    numbers, all_asked = count(1), threading.Event()

    def answer(request):
        if (number := next(numbers)) == 8:
            all_asked.set()
        return evaluate.right if number > 1 or all_asked.wait(60) else "too late"

    chat_endpoint.answer = answer
    assert evaluate("--concurrency=2", episodes=8)[1]["success_rate"] == 1


def test_a_call_is_given_up_at_the_timeout(chat_endpoint):
    from sparring.client.policies.base import Request
    from sparring.client.policies.endpoint import EndpointPolicy

    never = threading.Event()
    chat_endpoint.answer = lambda request: never.wait(30) and "late"
    policy = EndpointPolicy("m", chat_endpoint.url, retries=0, timeout=0.1)
    assert "timed out" in policy.generate([Request("solver", [], 1, None)])[0].reason
    never.set()


def test_samples_share_a_reset_and_give_pass_at_k(evaluate, chat_endpoint, cli, tmp_path):
    answering(chat_endpoint, evaluate.right, "no", "no", "no")
    flags = "--samples=4", "--temperature=1", "--concurrency=1", "-o", tmp_path / "eval.json"
    figures = evaluate(*flags, episodes=2)[1]
    assert {k: one["rate"] for k, one in figures["pass_at_k"].items()} == {
        "1": 0.25,
        "2": 0.5,
        "4": 1,
    }
    assert (figures["n"], figures["pass_all_k"]["2"]["rate"]) == (8, 0)
    assert figures["ci95"] == pytest.approx(wilson_interval(0.25, 1))
    assert len({episode.key[1] for episode in Evaluation.load(flags[-1]).episodes}) == 2
    assert json.loads(cli("compare", flags[-1], flags[-1], "--json")[1])["n"] == 8


def test_more_samples_of_the_same_tasks_narrow_no_interval():
    def played(samples):
        return [
            Episode(game="g", task_id=str(task), options={}, success={"r": task < 5}, sample=n)
            for task in range(10)
            for n in range(samples)
        ]

    few, many = (pass_rates(played(samples), "r")[0][1] for samples in (2, 50))
    assert few.ci95 == many.ci95 == pytest.approx((0.2366, 0.7634), abs=1e-4)


def test_a_pattern_that_never_ends_is_no_match(cli, chat_endpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.training.chat.cases.MATCH_SECONDS", 0.05)
    row = {"messages": [{"role": "user", "content": "Hi"}], "expected": "^(a|aa)+$"}
    (tmp_path / "test.jsonl").write_text(json.dumps(row | {"match": "regex"}))
    answering(chat_endpoint, "a" * 200 + "!")
    flags = "--policy=openai:m", "--base-url", chat_endpoint.url, "--json"
    status, out, err = cli("eval", tmp_path / "test.jsonl", *flags)
    assert (status, json.loads(out)["success_rate"]) == (0, 0) and "pattern on line 1" in err
