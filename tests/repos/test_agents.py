import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import tomllib

import pytest
from tiny_history import RATES, git
from tiny_repo import site_of

from sparring.server.repos.agents import Agent
from sparring.server.sandbox import hiding, jail

pytestmark = pytest.mark.skipif(not jail.is_available(), reason=jail.MISSING)
FIX = f"sed -i 's/return text/return text.upper()/' {RATES}"


def evaluate(cli, pack, out, command, *flags):
    return cli("eval", "repair", "--tasks", pack, "--agent", command, "-o", out, *flags)


def test_a_checkout_is_graded_as_a_folder_and_as_a_patch(cli, history_folder, problems, tmp_path):
    problem, work = problems["capitals"], tmp_path / "work"
    status, printed, _ = cli("checkout", history_folder, problem.name, "-o", work, "--json")
    facts = json.loads(printed)
    assert status == 0 and facts["prompt"].startswith("Write labels in capitals")
    assert (work / ".sparring/prompt.md").read_text() == facts["prompt"]
    assert cli("checkout", history_folder, problem.name, "-o", work)[0] == 2

    status, printed, _ = cli("grade", history_folder, problem.task.id, work, "--json")
    assert (status, json.loads(printed)["failing"]) == (1, problem.task.failing)
    script = f"{FIX} && .sparring/python -c 'import post.rates as r; print(r.label(\"a\"))'"
    assert subprocess.run(script, shell=True, cwd=work, capture_output=True).stdout == b"A\n"
    patch = tmp_path / "fix.patch"
    patch.write_bytes(b"\xef\xbb\xbf" + git(work, "diff").replace("\n", "\r\n").encode())
    status, printed, _ = cli("grade", history_folder, problem.name, patch, "--json")
    assert (status, json.loads(printed)["success"]) == (0, True)

    patch.write_text("not a patch")
    for task, path, words in [
        (problem.name, patch, "does not apply"),
        (problem.name, tmp_path, "no checkout of this task"),
        ("nothing", work, "has no task 'nothing'"),
    ]:
        status, _, said = cli("grade", history_folder, task, path)
        assert status == 2 and words in said


def test_an_agent_that_runs_out_of_time_is_graded_on_what_it_left(cli, history_folder, tmp_path):
    command = rf'printf "\033[1;32m"; head -1 "$SPARRING_PROMPT"; {FIX}; sleep 60'
    out = tmp_path / "eval.json"
    assert evaluate(cli, history_folder, out, command, "--timeout", 1)[0] == 0
    [episode] = json.loads(out.read_text())["episodes"]
    assert (episode["outcome"], episode["metrics"]["timed_out"]) == ("fixed", 1)
    assert episode["artifacts"]["log"] == "Write labels in capitals\n"
    assert "+    return text.upper()" in episode["artifacts"]["patch"]


def test_a_supervisor_that_outlives_its_command_adds_nothing_to_the_log(tmp_path, monkeypatch):
    end = hiding._end

    def end_on_a_busy_machine(process, lifeline):
        process.send_signal(signal.SIGSTOP)
        threading.Timer(0.5, process.send_signal, [signal.SIGCONT]).start()
        end(process, lifeline)

    monkeypatch.setattr(hiding, "_end", end_on_a_busy_machine)
    with (tmp_path / "log").open("wb") as log:
        assert hiding.run("sleep 60", tmp_path, os.environ, [], [], log, 0.01) is None
    assert (tmp_path / "log").read_text() == ""


@pytest.mark.slow
def test_two_agents_are_resumed_and_compared(cli, history_folder, tmp_path):
    good, bad = tmp_path / "good.json", tmp_path / "bad.json"
    pack, flags = f"{history_folder}#test", ("--samples", 2)
    assert evaluate(cli, pack, good, f"{FIX}; exit 3", *flags)[0] == 0
    assert evaluate(cli, pack, bad, "true", *flags)[0] == 0
    assert "has already ended" in evaluate(cli, pack, bad, "true", *flags, "--resume")[2]
    assert evaluate(cli, pack, bad, "false", *flags, "--resume")[0] == 2
    comparison = json.loads(cli("compare", bad, good, "--json")[1])
    assert (comparison["n"], comparison["rate_a"], comparison["rate_b"]) == (6, 0, 1 / 3)


def test_a_command_that_cannot_start_is_an_error(cli, history_folder, tmp_path):
    status, _, said = evaluate(cli, history_folder, tmp_path / "eval.json", "no-such-agent")
    assert status == 2 and "the agent did not start" in said and "no-such-agent" in said
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_namespaces", [True, False])
def test_an_agent_keeps_its_network_and_settings_but_reads_no_answer(
    history_folder, problems, chat_endpoint, tmp_path, monkeypatch, has_namespaces
):
    if not has_namespaces:
        monkeypatch.setattr(jail, "has_namespaces", lambda: False)
    monkeypatch.setenv("AGENT_SETTING", "its own")
    home, problem, port = (
        history_folder.parent,
        problems["rounding"],
        chat_endpoint.url.split(":")[2],
    )
    (tmp_path / "settings").write_text("from a file\n")
    answers = [
        *(history_folder / name for name in ("tasks.jsonl", "trees.pack")),
        *(home / "clone" / name for name in (RATES, ".git/HEAD")),
        site_of(home / "env") / "post/rates.py",
        problem.pack.store._folder / "HEAD",
        *(
            f"/proc/{os.getpid()}/{name}"
            for name in ("environ", f"root{history_folder}/tasks.jsonl")
        ),
    ]
    assert all(map(os.path.exists, answers))
    command = f"""
        echo "$AGENT_SETTING $SPARRING_ANSWER_KEY"; cat {tmp_path}/settings
        : < /dev/tcp/127.0.0.1/{port.split("/")[0]} && echo connected
        cat {" ".join(map(str, answers))} 2>/dev/null | wc -c
        "$SPARRING_PYTHON" -c 'import post.rates as r; print(r.postage(123))'
    """
    attempt = Agent(command, 60, [problem.pack]).attempt(problem)
    assert attempt.log.splitlines() == ["its own ", "from a file", "connected", "0", "97"]


def test_a_pack_inside_its_checkout_still_has_its_environment(history_folder, problems):
    problem, home = problems["rounding"], history_folder.parent
    agent = Agent(f'"$SPARRING_PYTHON" -c "import pytest"; ls {home}', 60, [problem.pack], [home])
    assert agent.attempt(problem).log.startswith("ls: ") == jail.has_namespaces()


@pytest.mark.parametrize(
    "kind", ["history_folder", pytest.param("pack_folder", marks=pytest.mark.slow)]
)
def test_a_harbor_task_is_won_by_its_solution_alone(cli, request, kind, tmp_path):
    pack, out = request.getfixturevalue(kind), tmp_path / "tasks"
    assert cli("tasks", pack, "--export", out, "--format", "harbor")[0] == 0
    assert "--force" in cli("tasks", pack, "--export", out, "--format", "harbor")[2]
    task = min(out.iterdir())
    assert tomllib.loads((task / "task.toml").read_text())["metadata"]["split"]
    app = shutil.copytree(task / "environment/repo", tmp_path / "app")
    (app / "conftest.py").write_text("import pytest\npytest.Function.runtest = lambda self: None")
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    variables = {
        "APP_DIR": app,
        "LOGS_DIR": tmp_path / "logs",
        "PATH": f"{pack.parent}/env/bin:{path}",
    }

    def reward_after(*scripts):
        for script in scripts:
            subprocess.run([task / script], env=variables, check=True)
        return (tmp_path / "logs/reward.txt").read_text()

    assert reward_after("tests/test.sh") == "0\n"
    assert reward_after("solution/solve.sh", "tests/test.sh") == "1\n"
