"""Shipped adapters may be made for different base models."""

from dataclasses import replace

from sparring.server.ui.play.model_players import local_models
from sparring.server.ui.settings import DemoSettings
from sparring.shipped import shipped_adapters


def shipped_on(*models):
    return {
        adapter.name: replace(adapter, info=adapter.info.model_copy(update={"model": model}))
        for adapter, model in zip(shipped_adapters(), models, strict=False)
    }


def test_each_plays_on_its_own_and_other_roles_get_the_commonest():
    shipped = shipped_on("large", "small", "small")
    settings = DemoSettings().with_adapters(shipped)
    roles = [*shipped, "debug/proposer"]
    assert list(map(settings.model_for, roles)) == ["large", "small", "small", "small"]
    held = {name: list(model._adapters) for name, model in local_models(settings).items()}
    assert held == {"large": roles[:1], "small": roles[1:3]}


def test_an_operators_model_is_the_only_one_that_runs():
    shipped = shipped_on("large", "small")
    settings = DemoSettings(model="small").with_adapters(shipped)
    assert list(settings.adapters) == list(shipped)[1:]
    assert list(local_models(settings)) == ["small"]
