"""SFT on the replies that the model itself won with, under easier reset options."""

import pytest

from sparring import Space, UsageError
from sparring.server.games.debug.rules import DebugMatch
from sparring.training.algorithms import sft
from sparring.training.pipeline import train

AIDED = {"self_teaching": {"hide_body": True}, "grpo_steps": 0, "sft_steps": 4}


@pytest.fixture
def space(game, serving, monkeypatch):
    monkeypatch.setattr(game, "reply_tokens", {"proposer": 4, "solver": 4})
    with serving(game) as url:
        yield Space(url)


def test_sft_learns_aided_wins_under_the_ordinary_prompt_and_resumes_with_them(
    space, settings, tmp_path, monkeypatch
):
    respond, train_sft, aided, given = DebugMatch.respond, sft.train_sft, [], []

    def lenient(match, reply):
        aided.extend([reply] * match._hide_body)
        return respond(match, reply if len(reply) % 2 else match.teach(None))

    def stopping_once(model, tokenizer, examples, *more):
        given.append(examples)
        if len(given) == 1:
            raise KeyboardInterrupt
        train_sft(model, tokenizer, examples, *more)

    monkeypatch.setattr(DebugMatch, "respond", lenient)
    monkeypatch.setattr(sft, "train_sft", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        train(space, settings(**AIDED), tmp_path / "run")
    folder = train(space, settings(**AIDED), tmp_path / "run", start="resume")
    turns = [episode.turns[0] for episode in folder.episodes("sft", "solver", range(1))]
    assert sorted(turn.reply for turn in turns) == sorted(r for r in aided if len(r) % 2 == 0)
    assert 0 < len(turns) < len(aided) == 16 and given[0] == given[1]
    assert all(turn.messages[0]["content"].startswith("Fix the bug") for turn in turns)
    assert "its own wins in 16 aided episodes" in (folder.path / "report.md").read_text()


def test_a_model_that_never_wins_is_told_so(space, settings, tmp_path):
    with pytest.raises(UsageError, match="won no episode under self_teaching"):
        train(space, settings(**AIDED | {"sft_steps": 1}), tmp_path / "run")
