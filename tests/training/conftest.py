import pytest

from sparring.training.settings import PRESETS, Settings


@pytest.fixture
def real_plots():
    """A test that asks for this has its plots rendered."""


@pytest.fixture(autouse=True)
def _skip_rendering(request, monkeypatch):
    """Rendering a report's plots takes longer than a small run. They are still built."""
    if "real_plots" not in request.fixturenames:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.fixture
def settings(tiny_model):
    def settings(**changes):
        small = {
            "eval_episodes": 2,
            "sft_steps": 2,
            "grpo_steps": 2,
            "groups_per_step": 2,
            "group_size": 4,
            "validations": 0,
        }
        fixed = {"model": tiny_model, "game": "debug", "role": "solver", "sft_batch": 2}
        return Settings(**PRESETS["cpu"].model_dump() | small | fixed | changes)

    return settings


@pytest.fixture
def batches(monkeypatch):
    """Each GRPO step's groups of trajectories, and the batch that was made of them."""
    from sparring.training.algorithms import grpo

    seen, make_batch = [], grpo.make_batch

    def watched(groups, settings):
        seen.append((groups, make_batch(groups, settings)))
        return seen[-1][1]

    monkeypatch.setattr(grpo, "make_batch", watched)
    return seen
