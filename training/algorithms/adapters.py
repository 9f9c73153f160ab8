"""One base model, and a set of LoRA weights for each role."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from safetensors.torch import load_file

from sparring.client.inference.four_bits import bitsandbytes_only_if_in_use
from sparring.client.policies.base import Failure, Reply, Request
from sparring.client.policies.local import LocalPolicy
from sparring.errors import SparringError
from sparring.files import replacing, writing

Weights = dict[str, torch.Tensor]


@contextmanager
def saving_weights(path: Path) -> Iterator[None]:
    """As `files.writing`, for torch and safetensors, which report a full disk in their own ways."""
    with writing(path):
        try:
            yield
        except (SafetensorError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise OSError(f"is the disk full? ({reason})") from error


def check_trained(initial: Weights, saved: Weights) -> None:
    if not all(weight.isfinite().all() for weight in saved.values()):
        raise SparringError("training diverged: the saved adapter has weights that are not finite")
    if all(torch.equal(initial[name].cpu(), weight.cpu()) for name, weight in saved.items()):
        raise SparringError("the saved adapter's weights did not change: nothing was learned")


def check_saved(untrained: Weights, path: Path) -> None:
    initial = {name.replace(".default.", "."): weight.cpu() for name, weight in untrained.items()}
    check_trained(initial, load_file(path / "adapter_model.safetensors"))


class RoleAdapters:
    """The model has one adapter, `default`, and each role's weights are copied in for its turn.

    TRL trains only that adapter, and takes its KL reference from it. With named adapters, every
    swap would also change which of them are trainable.
    """

    def __init__(self, model: Any, tokenizer: Any, rank: int, roles: Sequence[str]) -> None:
        # Dropout would make the policy that is trained differ from the one that sampled.
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=2 * rank,
            lora_dropout=0.0,
            target_modules="all-linear",
        )
        with bitsandbytes_only_if_in_use():
            self.model, self.tokenizer = get_peft_model(model, lora), tokenizer
        self._slot = {name: w for name, w in self.model.named_parameters() if ".default." in name}
        self._active = roles[0]
        self._resting = {role: self.weights(self._active) for role in roles[1:]}

    def weights(self, name: str) -> Weights:
        """A copy."""
        source = self._slot if name == self._active else self._resting[name]
        return {key: weight.detach().clone() for key, weight in source.items()}

    def add(self, name: str, weights: Weights) -> None:
        """Keep weights under a new name, such as a frozen opponent's."""
        assert name != self._active
        self._resting[name] = weights

    def __contains__(self, name: str) -> bool:
        return name == self._active or name in self._resting

    def all_weights(self) -> dict[str, Weights]:
        return {name: self.weights(name) for name in (self._active, *self._resting)}

    @torch.no_grad()
    def restore(self, saved: Mapping[str, Weights]) -> None:
        for name, weights in saved.items():
            if name == self._active:
                for key, weight in weights.items():
                    self._slot[key].copy_(weight)
            else:
                self._resting[name] = weights

    @torch.no_grad()
    def _activate(self, name: str) -> None:
        if name != self._active:
            self._resting[self._active] = self.weights(self._active)
            for key, weight in self._resting.pop(name).items():
                self._slot[key].copy_(weight)
            self._active = name

    @contextmanager
    def using(self, name: str) -> Iterator[Any]:
        """The model, with these weights in place. What it learns meanwhile is theirs alone."""
        before = self._active
        self._activate(name)
        try:
            yield self.model
        finally:
            self._activate(before)

    def policy(
        self, name: str, temperature: float = 0.0, max_tokens: int | None = None
    ) -> "AdapterPolicy":
        local = LocalPolicy(self.model, self.tokenizer, temperature, max_tokens)
        return AdapterPolicy(self, name, local)

    def save(self, name: str, path: Path) -> None:
        with self.using(name) as model, replacing(path) as new, saving_weights(path):
            model.save_pretrained(new)


@dataclass(frozen=True)
class AdapterPolicy:
    adapters: RoleAdapters
    name: str
    local: LocalPolicy

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        with self.adapters.using(self.name):
            return self.local.generate(requests)
