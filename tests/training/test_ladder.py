import pytest

from sparring.training.algorithms.samplers import FixedSampler, LadderSampler
from sparring.training.pipeline import train

TOP = {"task_id": "top", "difficulty": "medium", "role": "sleuth"}
RUNGS = [[{"task_id": name, "difficulty": name}] for name in ("starter", "easy")]


def climb(memory, success_rates):
    ladder, played = LadderSampler(RUNGS, FixedSampler(), memory), []
    for rate in success_rates:
        played.append(ladder.choose(TOP))
        ladder.record(played[-1], rate)
    return [reset["task_id"] for reset in played]


def test_a_rung_is_left_only_once_the_model_succeeds_on_it():
    assert climb({}, [0.5] * 30) == ["starter"] * 30
    assert climb({}, [1] * 18) == ["starter"] * 8 + ["easy"] * 8 + ["top"] * 2


def test_a_resumed_run_goes_on_from_its_rung():
    memory = {}
    assert climb(memory, [1] * 11) + climb(memory, [1] * 7) == climb({}, [1] * 18)


@pytest.mark.slow
def test_a_run_warms_up_on_every_rung_starts_grpo_on_the_first_and_scores_each(
    space, settings, tmp_path
):
    sizes = {"grpo_steps": 1, "group_size": 2, "eval_episodes": 1, "max_reply_tokens": 4}
    sizes["curriculum"] = 2
    chosen = settings(game="sleuth", role="sleuth", difficulty="easy", ladder=["starter"], **sizes)
    run = train(space, chosen, tmp_path)
    played = [(row["stage"], row["tags"]["difficulty"]) for row in run.rows("episodes.jsonl")]
    assert played.count(("sft", "easy")) == played.count(("sft", "starter"))
    assert set(played) == {("sft", "starter"), ("sft", "easy"), ("grpo", "starter")}
    assert set(run.other_evaluations()) == {"base-starter", "sft-starter", "final-starter"}
    assert "final-starter" in (tmp_path / "report.md").read_text()
