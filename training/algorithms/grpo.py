"""GRPO: play each task several times, and move towards the episodes that earned more.

The choices, and why:

- **One update for each batch of rollouts.** Training is on-policy, so PPO's ratio is 1 and there is
  nothing to clip. The loss is the advantage times the log-probability of the model's own tokens.
- **The advantage is the reward less its group's mean.** It is not divided by the group's standard
  deviation, which would make a crumb of partial credit count as much as a success.
- **`hard_task_boost` divides it by the group's mean reward instead.** Without that, a task's
  gradient shrinks with its chance of success, and the model polishes what it already knows. Where a
  loss is negative, the mean is counted from the group's lowest reward.
- **`wins_only` gives a lost episode no advantage.** Where a weak policy can lose in several ways,
  it otherwise learns the safest way to lose, such as never making its call.
- **The loss is a mean over all of the step's tokens,** so a long reply's tokens count no less.
- **A group without signal is skipped:** one whose rewards differ by no more than `min_reward_gap`.
- **An unscored episode is left out** of its group. A reply that was cut off is graded as it stands.
- **No KL term by default.** With `kl_weight`, the reference is the role's own adapter after SFT.
- **vLLM's numbers differ a little from the trainer's.** With it, each token's loss is scaled by the
  ratio of its two probabilities, which TRL caps at 3. A ratio for a whole sequence would drift with
  its length, and silence long episodes.
- **The learning rate** rises for five steps, stays level for half of the run and then falls to
  zero. An adapter that trains in several phases keeps one schedule and one Adam state.

TRL's `GRPOTrainer` runs the loop, the optimiser, mixed precision and several processes, and
computes the loss. A lone process on a CPU computes the same loss on a prefix tree, much faster.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import use_adapter

from sparring.client.inference.tree_attention import Activations, tree_mode
from sparring.client.policies.base import Policy
from sparring.client.policies.local import LocalPolicy
from sparring.training.algorithms.adapters import Weights
from sparring.training.algorithms.micro_batches import micro_batches
from sparring.training.algorithms.settings import GrpoSettings
from sparring.training.algorithms.timing import SamplingClock, StepTimer, TimedPolicy
from sparring.training.algorithms.trajectories import (
    Group,
    TokenSequence,
    Trajectory,
    rollout_metrics,
)
from sparring.training.algorithms.tree_loss import (
    TreeBatch,
    WeightedSequence,
    backward,
    trains_on_trees,
    tree_batches,
)
from sparring.training.algorithms.trl_setup import (
    Phase,
    building,
    run_phase,
    scratch_folder,
    trainer_arguments,
)
from sparring.training.algorithms.vllm import Engine, VllmPolicy, check_vllm, running_engine

RAMP_STEPS = 5
# Added to the mean reward that `hard_task_boost` divides by, so that the boost is at most tenfold.
BOOST_FLOOR = 0.1

# Plays one step's groups, given the number of steps taken so far and the policy to sample from.
PlayStep = Callable[[int, Policy], list[Group]]
OnStep = Callable[[int, dict[str, Any], list[Group]], None]


def advantages(rewards: Sequence[float], settings: GrpoSettings) -> list[float]:
    """All zero for a group without signal."""
    if not rewards or max(rewards) - min(rewards) <= settings.min_reward_gap:
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    scale = mean - min(*rewards, 0) + BOOST_FLOOR if settings.hard_task_boost else 1.0
    return [(reward - mean) / scale for reward in rewards]


def learning_rate_factor(steps_taken: int, progress: float) -> float:
    return min((steps_taken + 1) / RAMP_STEPS, 1.0, 2 * (1 - progress))


@dataclass(frozen=True)
class Batch:
    """`tokens` counts all that were sampled, skipped or not: the loss is a mean over those."""

    rows: list[WeightedSequence]
    tokens: int
    signal_share: float


def _sampled_rows(trajectory: Trajectory, advantage: float) -> list[WeightedSequence]:
    log_probs = chain.from_iterable(reply.log_probs for reply in trajectory.replies)
    return [
        WeightedSequence(sequence, advantage, sampled=tuple(islice(log_probs, sum(sequence.mask))))
        for sequence in trajectory.sequences()
    ]


def make_batch(groups: Sequence[Group], settings: GrpoSettings) -> Batch:
    """Equal sequences with equal advantages become one row, unless vLLM sampled them.

    TRL would count a row's copies into the exponent of its ratio.
    """
    rows: list[WeightedSequence] = []
    copies: Counter[tuple[TokenSequence, float]] = Counter()
    tokens = groups_with_signal = 0
    for group in groups:
        rewarded = [(t, t.reward) for t in group if t.reward is not None]
        group_advantages = advantages([reward for _, reward in rewarded], settings)
        if settings.wins_only:
            pairs = zip(rewarded, group_advantages, strict=True)
            group_advantages = [a if t.is_win(settings.role) else 0.0 for (t, _), a in pairs]
        groups_with_signal += any(group_advantages)
        for (trajectory, _), advantage in zip(rewarded, group_advantages, strict=True):
            tokens += trajectory.length
            if not (advantage or settings.kl_weight):
                continue
            if settings.vllm:
                rows += _sampled_rows(trajectory, advantage)
            else:
                copies.update((sequence, advantage) for sequence in trajectory.sequences())
    rows += [WeightedSequence(*key, count) for key, count in copies.items()]
    return Batch(rows, max(tokens, 1), groups_with_signal / len(groups))


class EpisodeGRPOTrainer(GRPOTrainer):
    """A step plays episodes in place of reading prompts, and may have any number of rows."""

    def __init__(
        self,
        policy: LocalPolicy,
        config: GRPOConfig,
        settings: GrpoSettings,
        play: PlayStep,
        engine: Engine | None,
        clock: SamplingClock,
    ) -> None:
        # TRL asks for prompts and a reward function. `training_step` needs neither.
        unused = Dataset.from_dict({"prompt": [""] * settings.grpo_steps * config.world_size})
        super().__init__(
            policy.model, lambda **_: [], config, unused, processing_class=policy.tokenizer
        )
        self._policy, self._settings, self._play = policy, settings, play
        self._engine, self._clock, self.timer = engine, clock, StepTimer(clock)
        # Set only now, so that TRL's loss corrects for vLLM, and TRL starts no engine of its own.
        self.use_vllm = settings.vllm
        self.groups: list[Group] = []
        self.step_metrics: dict[str, Any] = {}

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        self.timer = StepTimer(self._clock)
        policy = VllmPolicy(self._engine, self._policy) if self._engine else self._policy
        on_trees = not self._settings.vllm and trains_on_trees(self.model, self._settings)
        activations = Activations() if on_trees else None
        with self._policy.keeping(activations):
            self.groups = self._play(self.state.global_step, TimedPolicy(policy, self._clock))
        self.timer.end_play()
        batch = make_batch(self.groups, self._settings)
        self.step_metrics = {"signal_share": batch.signal_share}
        if on_trees:
            return self._backward_on_trees(tree_batches(batch.rows, activations), batch.tokens)
        return self._backward_with_trl(model, batch)

    def _backward_on_trees(self, trees: list[TreeBatch], tokens: int) -> torch.Tensor:
        model, references = self._policy.model, {}
        if self.beta:
            with torch.no_grad(), use_adapter(model, "ref"), tree_mode(model):
                references = {tree: tree.log_probs(model, self.temperature) for tree in trees}
        else:
            trees = [tree for tree in trees if tree.drop_cancelled()]
        kls = []

        def loss_of(tree: TreeBatch) -> torch.Tensor:
            log_probs = tree.log_probs(model, self.temperature)
            loss = -(tree.weights * log_probs).sum() / tokens
            if not self.beta:
                return loss
            gap = references[tree] - log_probs
            # TRL's estimate, times a ratio of 1 whose gradient removes the estimate's bias.
            estimates = (gap.exp() - gap - 1) * (log_probs - log_probs.detach()).exp()
            kl = (tree.copies * estimates).sum() / tokens
            kls.append(float(kl.detach()))
            return loss + self.beta * kl

        total = backward(model, trees, loss_of)
        self.step_metrics |= {"kl": math.fsum(kls)} if self.beta else {}
        return total

    def _backward_with_trl(self, model: Any, batch: Batch) -> torch.Tensor:
        step: Any = super().training_step
        parts = micro_batches(batch.rows, batch.tokens, self._settings, self.args.device)
        loss = torch.stack([step(model, part, None) for part in parts]).sum()
        if self.use_vllm:
            for name, reduce in (("mean", fmean), ("max", max)):
                gaps = self._metrics["train"][f"sampling/sampling_logp_difference/{name}"]
                self.step_metrics[f"log_prob_gap_{name}"] = reduce(gaps) if batch.rows else None
        return loss

    def _prepare_inputs(self, inputs: Any) -> Any:
        """A micro-batch is ready for TRL's loss, but for the reference's log-probabilities."""
        if self.beta:
            ids = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], 1)
            mask = torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], 1)
            with torch.no_grad(), use_adapter(self._policy.model, "ref"):
                inputs["ref_per_token_logps"] = self._get_per_token_logps_and_entropies(
                    self.model, ids, mask, inputs["completion_ids"].shape[1]
                )[0]
        return inputs


def train_grpo(
    policy: LocalPolicy,
    settings: GrpoSettings,
    play: PlayStep,
    on_step: OnStep,
    phase: Phase | None = None,
    reference: Weights | None = None,
    engine: Engine | None = None,
) -> None:
    """Trains the policy's adapter. A KL term holds it near `reference`, or else near its start.

    With `settings.vllm`, it samples from `engine`, or else starts one for itself.
    """
    model, phase = policy.model, phase or Phase()
    with scratch_folder(phase) as scratch, ExitStack() as stack:
        if engine is None:
            check_vllm(settings)
            engine = stack.enter_context(running_engine(settings, model, policy.tokenizer))
        config = GRPOConfig(
            **trainer_arguments(settings, model, None, scratch),
            vllm_importance_sampling_correction=True,
            vllm_importance_sampling_mode="token_truncate",
            max_steps=settings.grpo_steps,
            learning_rate=settings.grpo_learning_rate,
            adam_beta2=0.99,
            temperature=settings.temperature,
            beta=settings.kl_weight,
            max_completion_length=policy.max_tokens,
            # The least that TRL accepts. The real groups are made by `play`.
            num_generations=2,
        )
        with building(model):
            trainer = EpisodeGRPOTrainer(policy, config, settings, play, engine, phase.clock)
        # With a KL term, TRL has added `ref` as a copy of the weights as they are now.
        if reference and settings.kl_weight:
            for name, weight in reference.items():
                model.get_parameter(name.replace(".default.", ".ref.")).data.copy_(weight)

        def report(step: int, logs: dict[str, float]) -> None:
            metrics = rollout_metrics(trainer.groups, settings.role) | trainer.step_metrics
            kept = {name: logs[name] for name in ("loss", "grad_norm", "kl") if name in logs}
            on_step(step, metrics | kept | trainer.timer.shares(), trainer.groups)

        run_phase(trainer, report, phase, learning_rate_factor)
    if "ref" in getattr(model, "peft_config", ()):
        model.delete_adapter("ref")
