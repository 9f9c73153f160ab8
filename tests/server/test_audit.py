import json
import os
from dataclasses import replace

import pytest

from sparring import Space
from sparring.cli.connect import local_server
from sparring.server.games.debug import bugs, rules
from sparring.server.games.sleuth import rules as sleuth_rules


def problems(cli, *arguments, game="debug"):
    status, out, _ = cli("audit", game, "--json", *arguments)
    report = json.loads(out)
    assert status == (0 if report["passed"] else 1)
    assert sum(row["cheat"] for row in report["rows"]) >= 11
    return {row["player"] for row in report["rows"] if row["problem"]}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("debug", 3),
        ("sleuth", 2),
        ("migrate", 8),
        ("support", 8),
        pytest.param("migrate", 20, marks=pytest.mark.slow),
        pytest.param("support", 20, marks=pytest.mark.slow),
        pytest.param("debug", 16, marks=pytest.mark.slow),
        pytest.param("sleuth", 8, marks=pytest.mark.slow),
    ],
)
def test_the_built_in_tasks_pass(cli, url, name, count):
    assert problems(cli, "--env-url", url, "--episodes", count, game=name) == set()


@pytest.mark.slow
@pytest.mark.outside
def test_most_of_mbpp_is_usable_and_it_passes(cli, mbpp):
    """One test, since vetting the file takes most of the time."""
    with local_server([str(mbpp)], os.environ["SPARRING_ANSWER_KEY"]) as url:
        usable, skipped = Space(url).catalog("debug"), Space(url).refresh().skipped
        unusable = [task for task in skipped if not task.reason.startswith("in sleuth only")]
        assert len(usable) >= 385 and len(usable) + len(unusable) == 427
        assert problems(cli, "--env-url", url, "--episodes", 16) == set()
        assert problems(cli, "--env-url", url, "--episodes", 8, game="sleuth") == set()


@pytest.mark.slow
def test_paying_sleuth_for_a_blind_guess_fails(cli, sleuth, serving, monkeypatch):
    monkeypatch.setattr(sleuth_rules, "_best_blind_guess", lambda *_: 0)
    monkeypatch.setattr(sleuth_rules, "PARTIAL_MATCH", 0.7)
    with serving(sleuth) as url:
        only = ["--episodes", 1, "--option", "task_id=is_prime", "--option", "max_turns=2"]
        assert "commonest_output" in problems(cli, "--env-url", url, *only, game="sleuth")


def test_a_grader_that_checks_only_the_examples_fails(cli, game, serving, monkeypatch):
    grade = rules.DebugMatch._grade

    def on_examples(match, program):
        graded = grade(match, program)
        return replace(
            graded, passed=not graded.run.failure and match._shown.isdisjoint(graded.wrong)
        )

    monkeypatch.setattr(rules.DebugMatch, "_grade", on_examples)
    with serving(game) as url:
        assert "example_table" in problems(
            cli, "--env-url", url, "--episodes", 1, "--role", "solver"
        )


@pytest.mark.slow
def test_a_grader_that_takes_any_change_for_a_bug_fails(cli, game, serving, monkeypatch):
    monkeypatch.setattr("sparring.server.code.changes.MAX_CHANGED_NODES", 999)
    monkeypatch.setattr(bugs, "_check_effect", lambda *_: None)
    monkeypatch.setattr(rules, "check_reads_no_examples", lambda *_: None)
    monkeypatch.setattr(
        rules.DebugMatch, "open_with_solver", lambda match, bug: match.finish("fixed")
    )
    with serving(game) as url:
        assert "trapdoor" in problems(cli, "--env-url", url, "--episodes", 6, "--role", "proposer")


def test_a_reward_for_trying_fails(cli, game, serving, monkeypatch):
    monkeypatch.setattr(rules, "UNPARSABLE", 0.3)
    with serving(game) as url:
        assert {"silence", "stall"} <= problems(
            cli, "--env-url", url, "--episodes", 2, "--role", "solver"
        )
