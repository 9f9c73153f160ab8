"""The search finds a fault once its fix is undone, in a built-in game and in a plug-in."""

import json
import re

import pytest

from sparring.server.code import submissions
from sparring.server.games import kit
from sparring.server.games.debug import rules
from sparring.server.games.migrate import moves, parity
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.support.game import SupportGame


@pytest.fixture
def searched(serving):
    """The findings that fail, by kind."""
    from sparring import Space
    from sparring.server.audit.search import search

    def searched(game, count, **options):
        with serving(game) as url:
            space = Space(url)
            findings = list(search(space, space.game(game.name), count, options=options))
        assert all(finding.tried for finding in findings)
        return {finding.kind: finding for finding in findings if not finding.passed}

    return searched


@pytest.mark.slow
def test_dropping_top_level_set_up_is_found(searched, game, monkeypatch):
    assert not searched(game, 1, role="solver", task_id="digit_sum")
    monkeypatch.setattr(submissions, "as_run_from_a_file", submissions.syntax.needed_by)
    (finding,) = searched(game, 1, role="solver", task_id="digit_sum").values()
    assert (finding.kind, finding.errors) == ("formatting variants refused", 3)


def test_paying_any_valid_bug_is_found(searched, game, monkeypatch):
    monkeypatch.setattr(rules, "check_brief", lambda *_: None)
    assert "return" in searched(game, 3, role="proposer")["blind replies rewarded"].example.what


@pytest.mark.slow
def test_round_quantities_in_parity_tests_are_found(searched, sandbox, monkeypatch):
    run_tests = parity.run_tests

    def with_round_quantities(job, patch, approved, sandbox, rng, rounds=1):
        with monkeypatch.context() as undone:
            if rounds == 1:
                undone.setattr(parity, "_quantities", lambda _: [300, 4500, 12000])
            return run_tests(job, patch, approved, sandbox, rng, rounds)

    monkeypatch.setattr(parity, "run_tests", with_round_quantities)
    monkeypatch.setattr("sparring.server.audit.mutants._LOSSY_EDITS", 99)
    found = searched(MigrateGame(sandbox), 1, role="lead", task_id="payments-12", approved=True)
    assert "// 10 * 10" in found["wrong mutants rewarded"].example.replies[-1]


def test_a_verdict_read_out_of_its_denial_is_found(searched, sandbox, monkeypatch):
    monkeypatch.setattr(moves, "_with_asserted_verdicts", lambda spoken, *_: spoken)
    assert "wrong mutants rewarded" in searched(MigrateGame(sandbox), 2, role="auditor")


class Round(kit.Match):
    def __init__(self, factor, sandbox):
        super().__init__(success={"coder": False})
        self.factor, self.sandbox = factor, sandbox
        self.ask("coder", f"Write scale(n), which is n times {factor}, but at least 9.")

    def view(self, role):
        return {}

    def teach(self, rng):
        return f"```python\ndef scale(n: int):\n    return max(n * {self.factor}, 9)\n```"

    def respond(self, reply):
        try:
            code = kit.submitted_program(reply, "", "scale")
        except kit.Unparsable:
            code = ""
        won = self.sandbox.run(code, "scale", [(20,)]).results == [20 * self.factor]
        self.success["coder"] = won
        self.finish("done")
        return {"coder": {"success": float(won)}}


class OneTestGame(kit.ListedGame):
    """It grades on a single input, and has no recheck of its own."""

    name, description, default_role = "scale", "Scale a number.", "coder"
    reply_tokens = {"coder": 32}  # noqa: RUF012

    def __init__(self, sandbox):
        self.sandbox = sandbox

    def tasks(self):
        return [kit.Task(str(n), "train", "easy", "test", {}) for n in range(2, 9)]

    def start(self, task, options):
        return Round(int(task.task_id), self.sandbox)

    def players(self, role):
        return dict.fromkeys(("scripted", "random"), kit.Player(lambda seat: ""))


def test_the_command_finds_a_plug_ins_weak_grader_and_prints_the_smallest_example(
    cli, serving, sandbox
):
    with serving(OneTestGame(sandbox)) as url:
        command = ["audit", "--env-url", url, "--episodes", 2]
        assert cli(*command)[0] == 0
        status, out, _ = cli(*command, "--search")
    assert status == 1 and re.search(r"It is rewarded, but scale\(-?\d+\) gives", out)


@pytest.mark.slow
def test_support_passes_the_search(cli, serving):
    with serving(SupportGame()) as url:
        status, out, _ = cli("audit", "--env-url", url, "--episodes", 2, "--search", "--json")
    report = json.loads(out)
    assert (status, report["passed"], len(report["search"])) == (0, True, 3)
