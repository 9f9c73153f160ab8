"""Whole runs of a game that has no teacher, with a model that can learn it."""

from itertools import product

import pytest
import toy

from sparring import Space, UsageError
from sparring.client.policies.base import Reply
from sparring.models import Episode
from sparring.server.conformance import problems
from sparring.training.algorithms import grpo
from sparring.training.algorithms.settings import GrpoSettings
from sparring.training.algorithms.trajectories import Trajectory
from sparring.training.pipeline import train
from sparring.training.settings import PRESETS, Settings
from sparring.training.store.checkpoints import Checkpoints
from sparring.training.store.run_folder import RunFolder

TINY = {"groups_per_step": 1, "group_size": 2, "eval_episodes": 2, "validation_episodes": 2}


@pytest.fixture
def lights(serving):
    with serving([toy.LightsGame(), toy.TaughtLightsGame()]) as url:
        yield Space(url)


@pytest.fixture
def run(lights, tmp_path):
    def run(game="lights", callbacks=(), **changes):
        chosen = toy.SMALL | changes | {"model": toy.save_model(tmp_path / "model")}
        settings = Settings.from_preset("cpu-grpo", lights.game(game), **chosen)
        return train(lights, settings, tmp_path / "run", callbacks)

    return run


@pytest.fixture
def flipped(monkeypatch):
    right = grpo.advantages
    monkeypatch.setattr(grpo, "advantages", lambda *given: [-a for a in right(*given)])


def check_that_reward_rose(folder):
    assert toy.reward_gain(folder) > 0.3


def test_the_boost_favours_hard_tasks_whatever_a_loss_costs():
    settings = GrpoSettings(device="cpu", grpo_steps=1, grpo_learning_rate=1, hard_task_boost=True)
    for loss in (0.0, -1.0):
        rare, even = ([1.0] * wins + [loss] * (16 - wins) for wins in (2, 8))
        assert grpo.advantages(rare, settings)[0] > 4 * grpo.advantages(even, settings)[0]


def test_with_wins_only_the_safest_way_to_lose_is_not_taught():
    def taught(rewards, **changes):
        group = [
            Trajectory(
                [Reply("", prompt_ids=[0], token_ids=[at], log_probs=[0.0])],
                reward,
                Episode(game="g", task_id="t", options={}, success={"assistant": reward > 0}),
            )
            for at, reward in enumerate(rewards)
        ]
        settings = GrpoSettings(device="cpu", grpo_steps=1, grpo_learning_rate=1, **changes)
        batch = grpo.make_batch([group], settings)
        return [rewards[row.sequence.tokens[-1]] for row in batch.rows], batch.signal_share

    assert taught([0.0, -0.9]) == ([0.0, -0.9], 1)
    assert taught([0.0, -0.9], wins_only=True) == ([], 0)
    assert taught([1.0, 0.0, -0.9, -0.9], wins_only=True) == ([1.0], 1)


def test_a_presets_token_budget_leaves_room_for_calls_and_thinking(space):
    def budget(**changes):
        return Settings.from_preset("cpu-grpo", space.game("support"), **changes).reply_tokens(96)

    assert budget() == 64 and budget(thinking=True, max_reply_tokens=9) == 9
    assert budget(options={"tools": True}) > 96 and budget(thinking=True) > 2000


def test_every_preset_checks_what_grpo_did(every_game):
    for game, preset in product(every_game.games, PRESETS):
        for role in (*game.paid_roles, "all"):
            settings = Settings.from_preset(preset, game, role=role)
            assert settings.validations or not settings.grpo_steps, (game.name, preset, role)


def test_grpo_raises_the_reward(run, real_plots):
    folder = run()
    check_that_reward_rose(folder)
    scores = {stage: result.success_rate for stage, result in folder.evaluations().items()}
    assert scores["base"] < 0.6 and scores["final"] > 0.9
    assert folder.record()["teacher_episodes"] == 0
    first, *_, last = folder.metrics("grpo")
    assert first["entropy"] > last["entropy"] > 0 and 1 < first["reply_tokens"] <= 2
    assert first["cut_off_share"] > 0.5 and first["signal_share"] > 0
    assert "progress.png" in (folder.path / "report.md").read_text()
    for name in ("success", "reward", "progress"):
        assert (folder.path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_that_check_fails_if_the_advantage_has_the_wrong_sign(run, flipped):
    with pytest.raises(AssertionError):
        check_that_reward_rose(run(validations=0))


@pytest.mark.slow
def test_a_run_that_grpo_harms_hands_over_its_warm_up(run, flipped):
    warm_up = {"sft_steps": 30, "sft_batch": 8, "sft_learning_rate": 3e-3}
    folder = run("taught", grpo_steps=12, temperature=2.0, validations=3, **warm_up)
    checks = folder.metrics("validation")
    assert [row["step"] for row in checks] == [0, 4, 8, 12]
    assert checks[0]["success_rate"] > checks[-1]["success_rate"] + 0.3
    assert {e.tags["split"] for e in folder.evaluations()["final"].episodes} == {"test"}
    assert folder.evaluations()["final"].success_rate > 0.9
    assert folder.summary()["best_step"] < 12
    lessons = [row for row in folder.rows("episodes.jsonl") if row["stage"] == "sft"]
    assert len(lessons) == folder.record()["teacher_episodes"] == 24


@pytest.mark.slow
def test_a_run_ends_within_its_minutes(run, monkeypatch):
    """The clock is the test's own: a step takes 5 seconds, and nothing else takes any."""
    steps = []
    monkeypatch.setattr(Checkpoints, "seconds", lambda _: 5.0 * len(steps))

    def tick(row):
        steps.extend([row] * (row["stage"] in ("sft", "grpo")))

    folder = run("taught", [tick], minutes=2, grpo_steps=1000, sft_steps=1000, **TINY)
    counts = [len(folder.metrics(stage)) for stage in ("sft", "grpo")]
    assert min(counts) >= 5 and 90 <= folder.summary()["duration_seconds"] <= 120
    assert folder.record()["finished"] and folder.metrics("validation")[-1]["step"] == counts[1]


def test_minutes_lets_grpo_fill_the_time_unless_its_steps_are_given(lights):
    def steps(**changes):
        return Settings.from_preset("cpu-grpo", lights.game("taught"), **changes).grpo_steps

    assert steps(minutes=120) > 10 * steps() and steps(minutes=120, grpo_steps=7) == 7


def test_a_game_without_a_teacher_keeps_the_rules_and_refuses_a_warm_up(lights, run, cli, tmp_path):
    assert problems(toy.LightsGame()) == []
    assert cli("audit", "lights", "--env-url", lights.url, "--episodes=3")[0] == 0
    with pytest.raises(UsageError, match="no teacher for SFT"):
        run(sft_steps=5)
    assert not RunFolder(tmp_path / "run").has_begun()


def test_two_gpus_without_a_launcher_are_refused_at_once(run, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    with pytest.raises(UsageError, match="2 GPUs are visible"):
        run(device="cuda")
    assert not (tmp_path / "run").exists()
