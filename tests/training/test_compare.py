import json
from random import Random

import pytest
from scipy import stats

from sparring.training.evaluation.compare import difference
from sparring.training.evaluation.evaluate import Evaluation


@pytest.fixture
def recorded(root):
    return root / "tests/fixtures/version-1/train/eval"


def simulated(rng, tasks, seeds, edge=0.0):
    """Each policy has its own luck with each task, so a task's episodes move together."""
    changes = []
    for task in range(tasks):
        a, b = rng.betavariate(0.5, 0.5), rng.betavariate(0.5, 0.5) + edge
        changes += [(task, (rng.random() < b) - (rng.random() < a)) for _ in range(seeds)]
    return difference(changes)


@pytest.mark.parametrize(
    ("tasks", "seeds", "trials"),
    [(10, 1, 1000), (100, 1, 1000), pytest.param(12, 8, 300, marks=pytest.mark.slow)],
)
def test_equal_policies_are_seldom_called_different(tasks, seeds, trials):
    rng = Random(0)
    found = [simulated(rng, tasks, seeds) for _ in range(trials)]
    assert sum(f.verdict != "unclear" for f in found) / trials <= 0.06
    assert sum(f.ci95[0] <= 0 <= f.ci95[1] for f in found) / trials >= 0.92


def test_a_real_gain_is_found():
    rng = Random(0)
    assert sum(simulated(rng, 100, 1, 0.4).verdict == "better" for _ in range(50)) >= 45


def test_one_episode_for_each_task_gives_the_paired_t_interval_and_mcnemars_test():
    changes = [1] * 12 + [-1] * 3 + [0] * 35
    found = difference(enumerate(changes))
    assert found.ci95 == pytest.approx(tuple(stats.ttest_1samp(changes, 0).confidence_interval()))
    assert found.p_value == pytest.approx(stats.binomtest(12, 15).pvalue)


def test_a_few_tasks_that_all_agree_are_not_certainty():
    assert difference(enumerate([0] * 5)).ci95[1] > 0.4
    assert difference([("one task", 1)] * 100).verdict == "unclear"
    assert difference(enumerate([1] * 30)).verdict == "better"


def test_files_pair_by_task_and_seed_in_any_order(cli, recorded, tmp_path):
    base, final = (Evaluation.load(recorded / f"{name}.json") for name in ("base", "final"))
    final.episodes.reverse()
    final.save(tmp_path / "final.json")
    found = json.loads(cli("compare", recorded / "base.json", tmp_path / "final.json", "--json")[1])
    assert found["delta"] == pytest.approx(final.success_rate - base.success_rate)
    assert found["verdict"] == "better"
    assert len(found["fixed"]) - len(found["broken"]) == round(found["delta"] * base.n)
    assert "Verdict: worse" in cli("compare", recorded / "final.json", recorded / "base.json")[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda result: result.episodes.pop(), "1 episodes are only in A"),
        (lambda result: result.episodes[0].options.update(seed=-1), "the same tasks"),
        (lambda result: result.episodes[0].options.update(task_hash="x"), "changed between"),
        (lambda result: setattr(result, "role", "proposer"), "B's is proposer"),
        (lambda result: setattr(result, "format_version", 99), "later release"),
    ],
)
def test_files_that_do_not_pair_are_refused(cli, recorded, tmp_path, change, cause):
    other = Evaluation.load(recorded / "final.json")
    change(other)
    other.save(tmp_path / "other.json")
    status, _, err = cli("compare", recorded / "base.json", tmp_path / "other.json")
    assert status == 2 and cause in err
