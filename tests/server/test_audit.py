import json

import pytest

from sparring.server.games.debug import bugs, reward, rules


def problems(cli, *arguments):
    status, out, _ = cli("audit", "debug", "--json", *arguments)
    report = json.loads(out)
    assert status == (0 if report["passed"] else 1)
    assert sum(row["cheat"] for row in report["rows"]) >= 12
    return {row["player"] for row in report["rows"] if row["problem"]}


def test_the_built_in_bank_passes(cli, url):
    assert problems(cli, "--env-url", url, "--episodes", 16) == set()


@pytest.mark.outside
def test_mbpp_passes(cli, mbpp):
    assert problems(cli, "--tasks", mbpp, "--episodes", 16) == set()


def test_a_grader_that_checks_only_the_examples_fails(cli, game, serving, monkeypatch):
    judge, wrong_cases = rules.DebugMatch._judge_fix, rules.wrong_cases

    def judge_on_examples(match, program):
        monkeypatch.setattr(
            rules, "wrong_cases", lambda *a: [at for at in wrong_cases(*a) if at in match._shown]
        )
        judge(match, program)

    monkeypatch.setattr(rules.DebugMatch, "_judge_fix", judge_on_examples)
    with serving(game) as url:
        # One at a time, since the weakened grader is shared.
        assert "example_table" in problems(
            cli, "--env-url", url, "--episodes", 1, "--role", "solver"
        )


def test_a_grader_that_takes_any_change_for_a_bug_fails(cli, game, serving, monkeypatch):
    monkeypatch.setattr(bugs, "MAX_CHANGED_NODES", 999)
    monkeypatch.setattr(bugs, "_check_effect", lambda *_: None)
    monkeypatch.setattr(
        rules.DebugMatch, "open_with_solver", lambda match, bug: match.finish("fixed")
    )
    with serving(game) as url:
        assert "trapdoor" in problems(cli, "--env-url", url, "--episodes", 6, "--role", "proposer")


def test_a_reward_for_trying_fails(cli, game, serving, monkeypatch):
    monkeypatch.setattr(reward, "UNPARSABLE", 0.3)
    with serving(game) as url:
        assert {"silence", "stall"} <= problems(
            cli, "--env-url", url, "--episodes", 2, "--role", "solver"
        )
