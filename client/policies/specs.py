"""Builds each role's policy from its name, such as `scripted`, `hf:MODEL` or `openai:MODEL`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sparring.client.policies.base import Failure, Policy, Reply, Request
from sparring.client.policies.endpoint import (
    DEFAULT_PARALLEL_CALLS,
    DEFAULT_TIMEOUT_SECONDS,
    EndpointPolicy,
    endpoint_url,
)
from sparring.client.space import Space
from sparring.credentials import redacted, redacted_fields
from sparring.errors import SparringError, UsageError, require_training_extra
from sparring.models import GameInfo


@dataclass(frozen=True)
class BuiltInPolicy:
    space: Space
    player: str
    parallel_calls: int = 4

    def _reply(self, request: Request) -> Reply | Failure:
        game = self.space.game(request.episode.game).under(request.episode.options)
        try:
            return Reply(self.space.reply(self.player, request.episode))
        except SparringError as error:
            if self.player not in (*game.players, *game.cheats[request.role]):
                raise
            return Failure(str(error))

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return list(map(self._reply, requests))


@dataclass(frozen=True)
class PolicySpec:
    policy: str
    adapter: str | None = None
    temperature: float = 0.0
    max_tokens: int | None = None
    # For an `hf:` policy.
    thinking: bool = False
    dtype: str = "auto"
    # For an `openai:` policy.
    request_fields: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    concurrency: int | None = None
    timeout: float | None = None

    def described(self, built: Policy | None = None) -> dict[str, Any]:
        """What an eval file says of it: all that bears on its replies, and no credential."""
        facts = asdict(self) | {"request_fields": redacted_fields(self.request_fields)}
        del facts["concurrency"], facts["timeout"]
        if not self.request_fields:
            del facts["request_fields"]
        return facts | (built.adjustments if isinstance(built, EndpointPolicy) else {})

    def endpoint(self, base_url: str | None) -> str | None:
        """The URL that it calls, without credentials. None unless it is an endpoint's model."""
        if not self.policy.startswith("openai"):
            return None
        return redacted(endpoint_url(base_url)).rstrip("/")


def _local_policies(name: str, specs: Mapping[str, PolicySpec], seed: int) -> dict[str, Policy]:
    """Roles that name the same model share one copy of it."""
    require_training_extra()
    from sparring.client.policies.local import LocalPolicy, load_adapters, load_model

    model, tokenizer = load_model(name, dtype=next(iter(specs.values())).dtype)
    adapters = {role: spec.adapter for role, spec in specs.items() if spec.adapter}
    model = load_adapters(model, adapters)
    return {
        role: LocalPolicy(
            model,
            tokenizer,
            spec.temperature,
            spec.max_tokens,
            list(adapters),
            thinking=spec.thinking,
            seed=seed,
        )
        for role, spec in specs.items()
    }


def model_policies(
    specs: Mapping[str, PolicySpec], base_url: str | None = None, seed: int = 0, others: str = ""
) -> dict[str, Policy]:
    """Each role's model. `others` lists what else the user might have chosen, for the error."""
    policies: dict[str, Policy] = {}
    local: dict[str, dict[str, PolicySpec]] = {}
    for role, spec in specs.items():
        kind, _, model = spec.policy.partition(":")
        if spec.adapter and kind != "hf":
            raise UsageError(f"an adapter needs an hf: policy, and the {role}'s is {spec.policy}")
        if kind == "hf" and model:
            local.setdefault(model, {})[role] = spec
        elif kind in ("openai", "openai-responses") and model:
            policies[role] = EndpointPolicy(
                model,
                base_url,
                spec.temperature,
                spec.max_tokens,
                parallel_calls=spec.concurrency or DEFAULT_PARALLEL_CALLS,
                timeout=spec.timeout or DEFAULT_TIMEOUT_SECONDS,
                request_fields=spec.request_fields,
                responses_api=kind == "openai-responses",
            )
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
        role: BuiltInPolicy(space, spec.policy, min(spec.concurrency or 4, 4))
        for role, spec in specs.items()
        if spec.policy in (*game.players, *game.cheats[role]) and not spec.adapter
    }
    models = {role: spec for role, spec in specs.items() if role not in built_in}
    return built_in | model_policies(models, base_url, seed, f"{', '.join(game.players)}, ")
