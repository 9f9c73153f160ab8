"""GRPO with TRL. Each rollout is a whole episode, and its reward comes from the server."""

import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from sparring.client.policies.base import Policy
from sparring.client.policies.local import LocalPolicy
from sparring.client.space import Space
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms.adapters import Weights
from sparring.training.algorithms.rollouts import Rollouts as Rollouts
from sparring.training.algorithms.rollouts import Scaling
from sparring.training.algorithms.samplers import AdaptiveSampler, FixedSampler
from sparring.training.algorithms.shared_prompts import SharedPrompts
from sparring.training.algorithms.trl_setup import last_token_logits, run_trainer, trainer_arguments
from sparring.training.algorithms.vllm import VLLM_ARGUMENTS
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Resumable

# TRL warns of each row with no reward. Here those are on purpose, and the metrics count them.
logging.getLogger(GRPOTrainer.__module__).addFilter(
    lambda record: "All reward functions returned None" not in record.getMessage()
)


def server_reward(episode_return: list[float | None], **_: Any) -> list[float | None]:
    """None leaves an unscored episode out of its group.

    A multiple of a power of two averages exactly. Without that, a group of equal rewards has
    rounding errors for advantages, which Adam scales up into a step.
    """
    return [None if paid is None else round(paid * 2**14) / 2**14 for paid in episode_return]


class SparingGRPOTrainer(GRPOTrainer):
    """TRL's loss, with no pass through the model for a micro-batch that has no gradient."""

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # With no KL term, a rollout that earned just its group's mean has none.
        is_idle = not inputs["tool_mask"].any() or not (self.beta or inputs["advantages"].any())
        # Processes exchange gradients during the pass, so none of several may skip it.
        if is_idle and processes.count() == 1:
            return torch.zeros((), device=inputs["advantages"].device, requires_grad=True)
        return super().compute_loss(model, inputs, *args, **kwargs)


class OneSequenceGRPOTrainer(SparingGRPOTrainer):
    """For a micro-batch of one sequence: no padding is read, and the prompt gets no logits."""

    # Sharing ends in a backward pass of our own, which no loss scaler or other process would see.
    shares_prompts = False

    @cached_property
    def _prompts(self) -> SharedPrompts:
        return SharedPrompts()

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)  # type: ignore[no-untyped-call]
        if self.accelerator.sync_gradients:
            self._prompts.finish_backward()
        return loss

    def _logits(self, model: Any, ids: torch.Tensor, mask: torch.Tensor, count: int) -> Any:
        if self.shares_prompts and torch.is_grad_enabled():
            return self._prompts.logits(model, ids[:, int(mask[0].argmax()) :], count)
        return last_token_logits(model, ids, mask, count)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        *_: Any,
        **__: Any,
    ) -> Any:
        rows = []
        for ids, mask in zip(input_ids[:, None], attention_mask[:, None], strict=True):
            count = int(mask[0, -logits_to_keep:].sum())
            end = ids.shape[1] - logits_to_keep + count
            logits = self._logits(model, ids[:, :end], mask[:, :end], count)[0]
            log_probs = torch.log_softmax(logits.float() / self.temperature, -1)
            chosen = log_probs.gather(-1, ids[0, end - count : end, None])[:, 0]
            entropy = torch.special.entr(log_probs.detach().exp()).sum(-1)
            both = torch.stack([chosen, entropy])
            rows.append(torch.nn.functional.pad(both, (0, logits_to_keep - count)))
        table = torch.stack(rows)
        return table[:, 0], table[:, 1].detach(), None


def run_grpo(
    model: Any,
    tokenizer: Any,
    rollouts: Callable[[list[str], Any], dict[str, Any]],
    prompts: list[str],
    settings: Settings,
    places: int,
    max_tokens: int,
    on_step: Callable[[int, dict[str, float]], None],
    reference: Weights | None = None,
    resumable: Resumable | None = None,
) -> None:
    """Each prompt makes a group of `places` rows, whose rewards are their `episode_return`."""
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using 'rollout_func'")
        config = GRPOConfig(
            **trainer_arguments(settings, model, settings.groups_per_step * places, scratch),
            max_steps=settings.grpo_steps,
            learning_rate=settings.grpo_learning_rate,
            num_generations=places,
            temperature=settings.temperature,
            beta=settings.kl_weight,
            max_completion_length=max_tokens,
            # Scaling by the group would make a crumb of partial credit count as much as a success.
            scale_rewards="none",
            shuffle_dataset=False,
            **(VLLM_ARGUMENTS if settings.vllm else {}),
        )
        kind = OneSequenceGRPOTrainer if settings.micro_batch == 1 else SparingGRPOTrainer
        trainer = kind(
            model,
            server_reward,
            config,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=tokenizer,
            rollout_func=rollouts,
        )
        if isinstance(trainer, OneSequenceGRPOTrainer):
            is_alone_on_cpu = settings.device == "cpu" and processes.count() == 1
            trainer.shares_prompts = settings.share_prompts and is_alone_on_cpu
        # TRL has just added `ref`, as a copy of the weights as they are now.
        for name, weight in (reference or {}).items() if settings.kl_weight else ():
            model.get_parameter(name.replace(".default.", ".ref.")).data.copy_(weight)
        run_trainer(trainer, on_step, resumable)
    if "ref" in getattr(model, "peft_config", ()):
        model.delete_adapter("ref")


def reinforce(
    model: Any,
    tokenizer: Any,
    space: Space,
    resets: Sequence[dict[str, Any]],
    settings: Settings,
    report: Callable[[int, dict[str, Any], list[Episode]], None],
    *,
    partners: Mapping[str, Policy] | None = None,
    reference: Weights | None = None,
    scaling: Scaling | None = None,
    resumable: Resumable | None = None,
    memory: dict[str, Any] | None = None,
) -> None:
    """`resets` has one entry for each group. `partners` play the other seats that they open.

    A KL term holds the policy near `reference`, or else near the weights that it starts with.
    The sampler keeps what it has learned in `memory`.
    """
    max_tokens = settings.reply_tokens(space.game(settings.game).reply_tokens[settings.role])
    rollouts = Rollouts(
        space,
        settings,
        LocalPolicy(model, tokenizer, settings.temperature, max_tokens),
        partners=partners or {},
        sampler=AdaptiveSampler(settings.seed, memory)
        if settings.sampler == "adaptive"
        else FixedSampler(),
        scaling=scaling,
    )
    places = max(map(rollouts.group_size, resets))
    while places * settings.groups_per_step % processes.count():
        places += 1
    limit = {} if settings.mode == "multi-turn" else {"max_turns": 1}
    prompts = [json.dumps(options | limit) for options in resets]

    def on_step(step: int, logs: dict[str, float]) -> None:
        kept = {key: logs[key] for key in ("grad_norm", "kl") if key in logs}
        report(step, rollouts.metrics() | kept, rollouts.episodes)

    run_grpo(
        model,
        tokenizer,
        rollouts,
        prompts,
        settings,
        places,
        max_tokens,
        on_step,
        reference,
        resumable,
    )
