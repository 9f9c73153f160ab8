import io
import json
import socket
import subprocess
import sys

import pytest

from sparring.training.evaluation.evaluate import Evaluation

TASKS = "def double(x: int): return x * 2\ndef same(x: int): return 1\n"


def test_tasks_says_what_is_usable_and_why_not(cli, tmp_path):
    (tmp_path / "mine.py").write_text(TASKS)
    status, out, _ = cli("tasks", tmp_path / "mine.py", "--json")
    assert (status, json.loads(out)["usable"]) == (0, 1)
    assert json.loads(out)["skipped"] == [
        {"task_id": "same", "reason": "constant: every input gives 1"}
    ]
    assert "constant: every input gives 1" in cli("tasks", tmp_path / "mine.py")[1]


@pytest.mark.slow
def test_a_person_plays_their_own_function_on_a_local_server(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TASKS)
    monkeypatch.setattr("sys.stdin", io.StringIO("hmm\n.\ndef double(n):\n    return n + n\n"))
    status, out, _ = cli(
        "play", "debug", "--tasks", tmp_path / "mine.py", "--option", "task_id=double"
    )
    assert status == 0
    assert "does not define `double`" in out
    assert "Outcome: fixed. Return: solver +0.93" in out


def test_eval_writes_a_file_and_never_over_another(cli, url, tmp_path):
    path = tmp_path / "evals" / "teacher.json"
    command = ["eval", "debug", "--env-url", url, "--episodes", 10, "-o", path, "--policy"]
    status, out, _ = cli(*command, "teacher", "--json")
    figures = json.loads(out)
    assert (status, figures["n"], figures["success_rate"], figures["unscored"]) == (0, 10, 1, 0)
    assert figures["ci95"] == pytest.approx([0.7225, 1], abs=1e-4)
    assert {episode.tags["split"] for episode in Evaluation.load(path).episodes} == {"test"}

    saved = path.read_bytes()
    status, _, err = cli(*command, "random")
    assert (status, path.read_bytes()) == (2, saved)
    assert "already exists" in err
    status, out, _ = cli(*command, "random", "--force")
    assert path.read_bytes() != saved
    assert "A success" in out
    assert "A failure" in out


def test_each_seat_has_its_own_policy_and_temperature(cli, url, chat_endpoint):
    chat_endpoint.answer = lambda request: "[bold]\x1b[2J def broken(:"
    command = ["eval", "debug", "--env-url", url, "--episodes", 2, "--role", "all"]
    command += [
        "--base-url",
        chat_endpoint.url,
        "--policy",
        "openai:m",
        "--policy",
        "proposer=teacher",
    ]
    status, out, _ = cli(*command, "--temperature", "solver=0.7")
    assert status == 0
    assert {request["temperature"] for request in chat_endpoint.requests} == {0.7}
    assert "[bold]\ufffd[2J" in out
    roles = json.loads(cli(*command, "--json")[1])["roles"]
    assert (roles["proposer"]["unparsable_rate"], roles["solver"]["unparsable_rate"]) == (0, 1)


def test_unscored_episodes_are_counted_and_left_out(cli, url, chat_endpoint):
    answers = iter([400, "", ""])
    chat_endpoint.answer = lambda request: next(answers, 400)
    command = [
        "eval",
        "debug",
        "--env-url",
        url,
        "--episodes",
        3,
        "--option",
        "max_turns=1",
        "--json",
    ]
    command += ["--policy", "openai:m", "--base-url", chat_endpoint.url]
    figures = json.loads(cli(*command)[1])
    assert (figures["n"], figures["unscored"], figures["mean_return"]) == (2, 1, -0.1)
    status, _, err = cli(*command)
    assert status == 1
    assert "all 3 episodes are unscored" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tasks {tmp}/absent.jsonl", "absent.jsonl' does not exist"),
        ("tasks {tmp}/broken.jsonl", "broken.jsonl, line 2: not valid JSON"),
        ("audit --tasks {tmp}/broken.jsonl", "broken.jsonl, line 2: not valid JSON"),
        ("serve --port {port}", "Address already in use"),
        ("play chess --env-url {url}", "unknown game 'chess'"),
        ("play debug --env-url {url} --option task_id=nope", "unknown task_id 'nope'"),
        ("play debug --env-url {url} --option colour=red", "unknown option 'colour'"),
        ("play debug --env-url {url} --option max_turns=many", "bad option 'max_turns'"),
        ("play debug --env-url {url} --role judge", "unknown role 'judge'"),
        ("play debug --env-url {url}/debug", "give the bare URL"),
        ("play debug --env-url 127.0.0.1:7860", "is not a server's URL"),
        ("play debug --env-url {closed} --wait 0", "cannot reach"),
        ("eval debug --env-url {url} --policy clever", "unknown policy 'clever'"),
        ("eval debug --env-url {url} --policy teacher --adapter x", "needs an hf: policy"),
        ("eval debug --env-url {url} --policy teacher --option task_id=nope", "unknown task_id"),
        ("train debug --env-url {url} -o {tmp}", "not an empty folder"),
        ("train debug --env-url {url} -o {tmp}/old", "already holds a run"),
        ("train debug --env-url {url} -o {tmp}/new --set steps=1", "unknown setting 'steps'"),
        ("train debug --env-url {url} -o {tmp}/new --model {tmp}/old", "cannot load the model"),
        ("train debug --env-url {closed} --wait 0 -o {tmp}/new", "cannot reach"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(cli, url, tmp_path, arguments, message):
    (tmp_path / "broken.jsonl").write_text("\n{oops}\n")
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "run.json").write_text("{}")
    before = sorted(tmp_path.rglob("*"))
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unopened.getsockname()[1]}"
        filled = arguments.format(tmp=tmp_path, url=url, closed=closed, port=url.split(":")[-1])
        status, out, err = cli(*filled.split())
    assert (status, out) == (2, "")
    assert message in err
    assert (err.count("Error: "), "Traceback" in err) == (1, False)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_help_needs_no_heavy_import_and_serving_no_torch():
    def imported(module):
        code = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split())

    assert not imported("sparring.cli.main") & {"gradio", "openenv", "torch"}
    assert "torch" not in imported("sparring.server.app")
