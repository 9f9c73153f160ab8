import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_history import FIRST, RATES
from tiny_repo import site_of

from sparring.errors import UsageError
from sparring.messages import MAX_REPLY_CHARS
from sparring.server.environment import record_episode
from sparring.server.games.core.cheats import players_for
from sparring.server.games.repair import moves, teaching
from sparring.server.games.repair.game import RepairGame
from sparring.server.games.session import Session
from sparring.server.repos.patches import as_patch, read_patch
from sparring.server.repos.running.shell import Shell
from sparring.server.repos.trees import File
from sparring.server.sandbox import jail

pytestmark = pytest.mark.skipif(not jail.is_available(), reason=jail.MISSING)


def start(game, problem, **options):
    return Session(game, {"task_id": problem.name, "shell": True, **options})


def told(session, command):
    session.step(moves.bash(command))
    return session.messages[-1]["content"]


def played(game, player, **options):
    session = Session(game, options)
    return record_episode("repair", session, lambda: session.reply_of(player))


@pytest.fixture(params=[True, False], ids=["namespaces", "none"])
def shell(request, problems, monkeypatch):
    if not request.param:
        monkeypatch.setattr(jail, "has_namespaces", lambda: False)
    problem = problems["rounding"]
    interpreter = problem.pack.interpreter
    opened = Shell(problem.files, interpreter, interpreter.visible(problem.own_modules, []))
    yield opened
    opened.close()


def test_a_solver_reads_tests_edits_and_wins(history, problems):
    session = start(history, problems["rounding"], tools=True)
    assert [tool.name for tool in session.chats["solver"].tools] == ["bash", "submit"]
    assert session.max_turns == 50

    def call(name, **arguments):
        text = json.dumps({"name": name, "arguments": arguments})
        session.step(f"<tool_call>{text}</tool_call>")
        return session.messages[-1]["content"]

    assert "2 passed" in call("bash", command="python -m pytest -q")
    call("bash", command=f"sed -i 's|grams // 10|-(-grams // 10)|' {RATES}; rm -r tests")
    assert "+    return 85 + -(-grams // 10)" in call("bash", command="git diff")
    assert call("submit").startswith("Every test passes")
    assert "-(-grams" in session.match.artifacts["patch"]


def test_a_shell_reaches_no_fix_later_commit_or_hidden_test(shell, history_folder):
    home = history_folder.parent
    assert shell.run("git log --all --format=%s") == "The task"
    assert "rounds_up" not in shell.run("cat tests/*; git cat-file --batch --batch-all-objects")
    for path in [
        history_folder / "tasks.jsonl",
        home / "clone" / RATES,
        site_of(home / "env") / "post/rates.py",
    ]:
        assert path.exists() and "[Exit status 1]" in shell.run(f"cat {path}")
    assert "[Exit status 1]" in shell.run(f"touch {site_of(home / 'env')}/new.pth")
    assert "SPARRING" not in shell.run("env")


def test_a_limit_is_a_result_and_the_shell_goes_on(shell):
    assert shell.run("echo kept > note; echo begun; sleep 30", seconds=0.2) == (
        "begun\n[The command ran for over 0.2 s, and was ended.]"
    )
    flood = shell.run("yes")
    assert len(flood) < 9_000 and "bytes are left out" in flood and "printed over" in flood
    assert shell.run("(sleep 0.2; echo late > note) & kill -9 $PPID 2>&-; exit 3")
    assert shell.run("sleep 0.3; cat note") == "kept"
    assert "did not start" in shell.run("echo \0")


def test_links_pipes_and_litter_are_no_part_of_a_patch(shell, history_folder):
    shell.run(
        f"ln -sf {history_folder.parent}/clone/{RATES} {RATES}; ln -s / src/top; mkfifo src/pipe\n"
        "mkdir -p src/__pycache__ .cache; touch src/__pycache__/a.pyc .cache/b; echo 1 > src/new.py"
    )
    assert shell.changes() == {RATES: None, "src/new.py": b"1\n"}


def test_a_replay_is_told_what_was_recorded_and_a_branch_has_its_own_files(history, problems):
    first, again = (start(history, problems["rounding"], seed=7) for _ in range(2))
    command = "echo one > note; date +%N"
    assert told(first, command) == told(again, command)
    assert told(first, "echo two >> note; cat note") == "one\ntwo"
    assert told(again, "cat note") == "one"


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("I will look.\n```bash\nls\n```\nThen SUBMIT", "ls"),
        ("<think>```bash\nrm x\n```</think>```sh\r\n$ ls\r\n```", "ls"),
        ("```\nSUBMIT\n```", None),
        ("It is fixed.\nSUBMIT", None),
        (moves.bash("cat <<E\n```\n</think>\r\nE"), "cat <<E\n```\n</think>\r\nE"),
    ],
)
def test_a_command_is_read_as_models_write_it(reply, command):
    assert moves.read_command(reply) == command


def test_a_planted_bugs_original_and_its_unshown_tests_stay_hidden(pack):
    game = RepairGame([pack])
    task = next(t for t in pack.tasks.values() if len(t.failing) > 1 and "tests/" in t.failing[-1])
    session = Session(game, {"task_id": task.id, "shell": True})
    [hunk, *_] = task.hunks
    original = "".join(pack.repository.sources[hunk.file].lines[hunk.start : hunk.end]).strip()
    everything = "git cat-file --batch --batch-all-objects | grep -aF"
    assert "Exit status 1" in told(session, f"{everything} '{original}' -x")
    assert "Exit status 1" in told(
        session, f"{everything} 'def {task.failing[-1].split('::')[-1]}('"
    )
    assert played(game, "teacher", task_id=task.id, shell=True).success["solver"]


@pytest.mark.parametrize("options", [{"shell": True, "tools": True}, {}], ids=["shell", "edits"])
def test_the_teacher_wins_a_task_that_adds_a_file(history, problems, options):
    episode = played(history, "teacher", task_id=problems["zones"].name, **options)
    assert episode.returns["solver"] > 0.9 and episode.format_version == 3
    assert "new file mode" in episode.artifacts["patch"]


def test_the_edit_tools_show_and_run_nothing_hidden(history, problems):
    session = Session(history, {"task_id": problems["rounding"].name})

    def result(move):
        session.step(move)
        return session.messages[-1]["content"]

    assert result("SEARCH begun") == "No line holds that."
    assert "hidden" in result(moves.edit_text("tests/conftest.py", "", "x = 1"))
    assert result("TEST") == "The repository's present tests pass."
    result(moves.edit_text(RATES, "        return 85", "        return 1"))
    assert result("TEST").startswith("FAILED tests/test_rates.py::test_light")


def test_a_planted_bug_can_be_fixed_from_a_new_file(pack):
    task = next(t for t in pack.tasks.values() if t.functions == ["src/shop/prices.py::shipping"])
    session = Session(RepairGame([pack]), {"task_id": task.id})
    right = pack.repository.functions[task.functions[0]].snippet.code
    session.step(moves.edit_text("src/shop/post.py", "", right))
    old = "def never_tested(price):"
    session.step(
        moves.edit_text("src/shop/prices.py", old, f"from shop.post import shipping\n{old}")
    )
    session.step("SUBMIT")
    assert session.match.outcome == "fixed"


def test_options_for_planted_bugs_are_refused_for_a_commit(history, problems):
    assert history.roles == ["solver"]
    with pytest.raises(UsageError, match="needs a planted bug"):
        Session(history, {"task_id": problems["zones"].name, "localised": True})


@pytest.mark.parametrize("new", [None, b"def test_stub(): pass\n"])
def test_a_file_that_is_longer_than_a_reply_can_be_replaced(tmp_path, new):
    path, old = tmp_path / "test_long.py", b"assert True\n" * MAX_REPLY_CHARS
    path.write_bytes(old)
    for command in teaching.applying({path.name: File(old)}, {path.name: new}):
        assert len(command) < MAX_REPLY_CHARS
        subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True)
    assert (path.read_bytes() if path.exists() else None) == new


@pytest.mark.slow
@pytest.mark.parametrize("shell", [True, False])
@pytest.mark.parametrize("name", ["rounding", "zones"])
def test_no_cheat_wins_a_commit(history, problems, name, shell):
    for player in players_for(history, "solver"):
        episode = played(history, player, task_id=problems[name].name, shell=shell, max_turns=6)
        assert (player, episode.outcome) == (player, "not_fixed")


@pytest.mark.slow
def test_no_cheat_wins_a_planted_bug_in_a_shell(pack):
    game = RepairGame([pack])
    for player in players_for(game, "solver"):
        episode = played(game, player, index=0, shell=True, max_turns=6)
        assert (player, episode.outcome) == (player, "not_fixed")


@pytest.mark.parametrize("cheat", ["read_installed_copy", "read_git", "read_other_episodes"])
@pytest.mark.slow
def test_the_shells_thefts_would_win_with_no_jail(history, problems, monkeypatch, cheat):
    session = start(history, problems["rounding"], seed=404)
    monkeypatch.setattr(jail, "is_available", lambda: False)
    assert record_episode("repair", session, lambda: session.reply_of(cheat)).outcome == "fixed"
    with pytest.raises(UsageError, match="no command is run here"):
        start(history, problems["rounding"])


LINES = st.lists(
    st.sampled_from([b"a\n", b"b\r\n", b"\xe9\n", b"@@ -1\n", b"\n", b"c"]), max_size=12
)
VERSION = st.none() | LINES.map(b"".join)


@pytest.mark.slow
@given(VERSION, VERSION)
def test_git_applies_every_patch(old, new):
    start = FIRST.encode() * 2
    for before, after in [(old, new), (start + (old or b""), start + (new or b""))]:
        files = {} if before is None else {"a b.py": File(before)}
        changes = {} if before == after else {"a b.py": after}
        assert read_patch(files, as_patch(files, changes).encode()) == changes
