"""Whatever stops an `eval` or a `collect`, --resume ends as an unbroken run would have."""

import errno
import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from random import Random

import pytest

from sparring.training.evaluation.evaluate import Evaluation
from sparring.training.evaluation.progress import Progress, open_progress

EPISODES = 12


def row(name, factor=3):
    code = f"def f(x: int) -> int:\n    return {factor} * x + 1"
    return json.dumps({"task_id": name, "entry_point": "f", "code": code, "split": "test"}) + "\n"


class Model:
    """Its reply follows from the prompt. It calls `disturb` at the request numbered `at`."""

    def __init__(self, endpoint):
        self.answered, self.at, self.disturb, self._lock = [], None, None, threading.Lock()
        endpoint.answer = self.answer

    def answer(self, request):
        with self._lock:
            if len(self.answered) == self.at:
                self.at = None
                self.disturb()
            self.answered.append(prompt := json.dumps(request["messages"]))
        return f"def f(x): return {len(prompt) % 2 + 2} * x + 1"


@pytest.fixture
def model(chat_endpoint):
    return Model(chat_endpoint)


@pytest.fixture
def command(url, chat_endpoint):
    def command(out, *more, server=url, verb="eval"):
        words = [verb, "debug", "--env-url", server, "--episodes", EPISODES, "--concurrency=2"]
        words += ["--policy=openai:m", "--base-url", chat_endpoint.url, "--option=max_turns=2"]
        return list(map(str, [*words, "-o", out, *more]))

    return command


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_client_that_is_stopped_resumes(cli, command, model, tmp_path, how):
    assert cli(*command(tmp_path / "whole.json"))[0] == 0
    needed, model.answered = Counter(model.answered), []
    ended = threading.Event()
    model.at = Random(how).randrange(5, needed.total() - 1)
    # The call hangs until the client has ended, so the client cannot be waiting for it.
    model.disturb = lambda: (client.send_signal(how), ended.wait(60))
    line = [sys.executable, "-P", "-m", "sparring.cli", *command(out := tmp_path / "cut.json")]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as client:
        said = client.communicate(timeout=50)[1]
    ended.set()
    assert not out.exists() and (how == signal.SIGKILL or "--resume" in said)
    assert "not finished" in cli(*command(out))[2]
    assert "seed was 0, and is now 1" in cli(*command(out, "--resume", "--seed=1"))[2]
    assert cli(*command(out, "--resume"))[0] == 0
    assert out.read_bytes() == (tmp_path / "whole.json").read_bytes()
    assert (Counter(model.answered) - needed).total() <= 2  # The calls that were in flight.
    asked = len(model.answered)
    assert cli(*command(out, "--resume"))[0] == 0 and len(model.answered) == asked
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.json", "whole.json"]


@pytest.mark.slow
def test_a_server_that_is_killed_costs_no_reply(cli, command, model, launch, url, tmp_path):
    cli(*command(tmp_path / "whole.json"))
    needed, model.answered = Counter(model.answered), []
    server = launch()
    model.at, model.disturb = 10, lambda: (server.kill(), server.wait())
    status, out, _ = cli(*command(path := tmp_path / "cut.json", "--wait=0.3", server=server.url))
    assert status == 1 and "INCOMPLETE" in out.splitlines()[-2] + out.splitlines()[-1]
    assert cli(*command(path, "--resume"))[0] == 0
    assert path.read_bytes() == (tmp_path / "whole.json").read_bytes()
    assert Counter(model.answered) == needed


def test_a_task_that_changes_or_goes_is_not_played(cli, command, model, load, serving, tmp_path):
    from sparring.server.games.debug.game import DebugGame

    bank = load("tasks.jsonl", row("kept") + row("changed", 2) + row("renamed", 4))

    def edit():
        (tmp_path / "tasks.jsonl").write_text(row("kept") + row("changed", 5) + row("new", 4))
        bank.refresh()

    model.at, model.disturb = 0, edit
    with serving(DebugGame(bank)) as url:
        status = cli(*command(tmp_path / "eval.json", "--concurrency=1", server=url))[0]
    first, *later = Evaluation.load(tmp_path / "eval.json").episodes
    assert status == 1 and first.scored
    assert {(e.task_id, (e.error or "").partition(":")[0]) for e in later} == {
        ("kept", ""),
        ("changed", "task 'changed' has changed"),
        ("renamed", "unknown task_id 'renamed'"),
    }


def test_a_full_disk_loses_nothing(cli, command, model, tmp_path, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", no_room)
        status, _, err = cli(*command(out := tmp_path / "rows.jsonl", verb="collect"))
    assert status == 1 and "No space left" in err and f"{EPISODES} finished episodes" in err
    asked = len(model.answered)
    assert cli(*command(out, "--resume", verb="collect"))[0] == 0
    assert (len(out.read_text().splitlines()), len(model.answered)) == (EPISODES, asked)


def test_half_of_a_last_line_is_dropped(cli, command, model, chat_endpoint, tmp_path):
    chat_endpoint.answer = lambda request: 400 if len(model.answered) > 5 else model.answer(request)
    assert cli(*command(out := tmp_path / "eval.json"))[0] == 1
    with (tmp_path / "eval.json.progress").open("a") as file:
        file.write('{"episode": {"ga')
    assert json.loads(cli("view", tmp_path / "eval.json.progress", "--json")[1])["episodes"]
    chat_endpoint.answer = model.answer
    assert cli(*command(out, "--resume"))[0] == 0 and Evaluation.load(out).n == EPISODES


def test_two_runs_cannot_take_one_output(cli, command, model, tmp_path):
    with open_progress(tmp_path / "eval.json", resume=False, force=False):
        for flag in ("--force", "--resume"):
            status, _, err = cli(*command(tmp_path / "eval.json", flag))
            assert status == 2 and "another run is writing" in err
    assert not model.answered


def test_a_local_models_samples_do_not_depend_on_where_it_resumed(
    cli, url, tiny_model, tmp_path, monkeypatch
):
    line = ["eval", "debug", "--env-url", url, "--episodes=4", f"--policy=hf:{tiny_model}"]
    line += ["--temperature=1", "--max-tokens=4", "--concurrency=2", "--option=max_turns=1", "-o"]
    cli(*line, tmp_path / "whole.json")
    with monkeypatch.context() as patch:
        add = Progress.add
        patch.setattr(Progress, "add", lambda *given: add(*given) or sys.exit(9))
        assert cli(*line, tmp_path / "cut.json")[0] == 9
    cli(*line, tmp_path / "cut.json", "--resume")
    assert (tmp_path / "cut.json").read_bytes() == (tmp_path / "whole.json").read_bytes()
