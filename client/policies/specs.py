"""Builds each role's policy from its name, such as `scripted`, `hf:MODEL` or `openai:MODEL`."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparring.client.policies.base import Policy
from sparring.client.policies.built_in import BuiltInPolicy
from sparring.client.policies.endpoint import EndpointPolicy
from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.extras import require_training_extra as require_training_extra
from sparring.models import GameInfo


@dataclass(frozen=True)
class PolicySpec:
    policy: str
    adapter: str | None = None
    temperature: float = 0.0
    max_tokens: int | None = None
    # For an `hf:` policy.
    thinking: bool = False
    dtype: str = "auto"


def _local_policies(name: str, specs: Mapping[str, PolicySpec], seed: int) -> dict[str, Policy]:
    """Roles that name the same model share one copy of it."""
    require_training_extra()
    import torch

    from sparring.client.policies.local import LocalPolicy, load_adapters, load_model

    model, tokenizer = load_model(name, dtype=next(iter(specs.values())).dtype)
    adapters = {role: spec.adapter for role, spec in specs.items() if spec.adapter}
    model = load_adapters(model, adapters)
    torch.manual_seed(seed)
    return {
        role: LocalPolicy(
            model,
            tokenizer,
            spec.temperature,
            spec.max_tokens,
            list(adapters),
            thinking=spec.thinking,
        )
        for role, spec in specs.items()
    }


def model_policies(
    specs: Mapping[str, PolicySpec], base_url: str | None = None, seed: int = 0, others: str = ""
) -> dict[str, Policy]:
    """`others` lists what else the user might have chosen, for the error."""
    policies: dict[str, Policy] = {}
    local: dict[str, dict[str, PolicySpec]] = {}
    for role, spec in specs.items():
        kind, _, model = spec.policy.partition(":")
        if spec.adapter and kind != "hf":
            raise UsageError(f"an adapter needs an hf: policy, and the {role}'s is {spec.policy}")
        if kind == "hf" and model:
            local.setdefault(model, {})[role] = spec
        elif kind == "openai" and model:
            policies[role] = EndpointPolicy(model, base_url, spec.temperature, spec.max_tokens)
        else:
            raise UsageError(
                f"unknown policy {spec.policy!r}: use {others}hf:MODEL or openai:MODEL"
            )
    for model, sharing in local.items():
        policies |= _local_policies(model, sharing, seed)
    return policies


def make_policies(
    space: Space,
    game: GameInfo,
    specs: Mapping[str, PolicySpec],
    base_url: str | None = None,
    seed: int = 0,
) -> dict[str, Policy]:
    built_in: dict[str, Policy] = {
        role: BuiltInPolicy(space, spec.policy)
        for role, spec in specs.items()
        if spec.policy in (*game.players, *game.cheats[role]) and not spec.adapter
    }
    models = {role: spec for role, spec in specs.items() if role not in built_in}
    return built_in | model_policies(models, base_url, seed, f"{', '.join(game.players)}, ")
