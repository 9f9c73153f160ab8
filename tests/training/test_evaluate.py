import pytest

from sparring import Episode
from sparring.training.evaluation.evaluate import score, summarise
from sparring.training.reporting.report import paired_gain


def episodes(successes, task_ids=None):
    turn = {"role": "solver", "messages": [], "reply": "", "rewards": {}, "breakdown": {}}
    return [
        Episode(
            game="debug",
            task_id=str(task_id),
            options={"seed": 0},
            turns=[turn],
            success={"solver": won},
        )
        for task_id, won in zip(task_ids or range(len(successes)), successes, strict=True)
    ]


def test_repeating_tasks_does_not_narrow_the_interval():
    once = score(episodes([True, False] * 5), "solver")
    often = score(episodes([True, False] * 50, list(range(10)) * 10), "solver")
    assert once.ci95 == often.ci95 == pytest.approx((0.2366, 0.7634), abs=1e-4)


def test_the_gain_is_paired_and_leaves_out_unscored_episodes():
    before, after = episodes([False] * 4 + [True]), episodes([True, True, False, False, False])
    after[-1].abandon("lost")
    before, after = (summarise(played, "solver", "test", {}) for played in (before, after))
    assert paired_gain(before, after) == "+50.0 points (-41.9 to +100.0)"
    assert paired_gain(before, before) == "+0.0 points"
