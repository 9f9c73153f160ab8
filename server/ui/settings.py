"""What the operator lets visitors use. A visitor chooses among these, and can name no other."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import mode
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from sparring.errors import UsageError, require_training_extra

if TYPE_CHECKING:  # Every command imports this module, so it must stay light.
    from sparring.shipped import ShippedAdapter

SHARED_KEY_CALLS_A_DAY = 50


@dataclass(frozen=True)
class DemoSettings:
    """`endpoints` maps a model's name to its URL, and `adapters` a `GAME/ROLE` to its location.

    `bases` has the base model of each shipped adapter. Every other role is played by `model`.
    """

    endpoints: dict[str, str] = field(default_factory=dict)
    shared_key: str | None = field(default=None, repr=False)
    model: str | None = None
    adapters: dict[str, str] = field(default_factory=dict)
    results: tuple[str, ...] = ()
    shared_key_budget: int = SHARED_KEY_CALLS_A_DAY
    bases: dict[str, str] = field(default_factory=dict)

    def model_for(self, game_role: str) -> str:
        return self.bases.get(game_role, str(self.model))

    def with_adapters(self, shipped: Mapping[str, "ShippedAdapter"]) -> "DemoSettings":
        """These settings, and the shipped adapters. An operator's `model` is the only one run."""
        try:
            require_training_extra()
        except UsageError:
            return self
        bases = {n: a.info.model for n, a in shipped.items() if self.model in (None, a.info.model)}
        model = self.model or (mode(bases.values()) if bases else None)
        live = {name: str(shipped[name].path) for name in bases}
        return replace(self, model=model, adapters={**self.adapters, **live}, bases=bases)

    @classmethod
    def from_flags(
        cls,
        endpoints: Sequence[str],
        share_key: bool,
        model: str | None,
        adapters: Sequence[str],
        results: Sequence[str],
        shared_key_budget: int,
    ) -> "DemoSettings":
        urls = dict(text.partition("=")[::2] for text in endpoints)
        if not all(
            name and urlsplit(url).scheme in ("http", "https") for name, url in urls.items()
        ):
            raise UsageError("--endpoint takes MODEL=URL, such as my-model=https://example.com/v1")
        places = dict(text.partition("=")[::2] for text in adapters)
        if not all(name.count("/") == 1 and location for name, location in places.items()):
            raise UsageError(
                "--adapter takes GAME/ROLE=PATH_OR_REPO, such as debug/solver=me/fixer"
            )
        if places and not model:
            raise UsageError("--adapter needs --model, the base model that it was made for")
        if model:
            require_training_extra("--model runs a model in the server")
        key = os.environ.get("OPENAI_API_KEY") if share_key else None
        if share_key and not key:
            raise UsageError("--share-key needs OPENAI_API_KEY")
        return cls(urls, key, model, places, tuple(results), shared_key_budget)
