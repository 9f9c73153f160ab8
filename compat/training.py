"""The trainer's released functions and classes, as adapters over the present ones."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import torch
from more_itertools import chunked
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.sft_trainer import SFTTrainer

from sparring.client.inference.chat_format import ChatFormat
from sparring.client.policies.base import Policy, Reply
from sparring.client.policies.local import LocalPolicy
from sparring.client.space import Space
from sparring.compat.rollouts import Transcript
from sparring.models import Episode, Turn
from sparring.training import processes
from sparring.training.algorithms.adapters import Weights
from sparring.training.algorithms.grpo import train_grpo
from sparring.training.algorithms.rollouts import GroupPlayer, Scaling
from sparring.training.algorithms.samplers import make_sampler
from sparring.training.algorithms.sft import teacher_examples, train_sft
from sparring.training.algorithms.trajectories import Group, Trajectory
from sparring.training.algorithms.trl_setup import Phase, StepReport, run_phase
from sparring.training.chat.tokens import IGNORED, Example
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Resumable


class SparingGRPOTrainer(GRPOTrainer):
    """It had the gradient of TRL's own trainer, and now is that trainer."""


class OneSequenceGRPOTrainer(SparingGRPOTrainer):
    shares_prompts = False

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        return super().training_step(*args, **kwargs)  # type: ignore[no-untyped-call]


class OneSequenceSFTTrainer(SFTTrainer):
    """It had the gradient of TRL's own trainer, and now is that trainer."""


class SharedPrompts:
    def logits(self, model: Any, input_ids: torch.Tensor, count: int) -> torch.Tensor:
        return last_token_logits(model, input_ids, torch.ones_like(input_ids), count)

    def finish_backward(self) -> None:
        """Each backward pass has already gone through its prompt."""


def last_token_logits(
    model: Any, input_ids: torch.Tensor, mask: torch.Tensor, count: int
) -> torch.Tensor:
    unpadded = input_ids[:, int(mask[0].argmax()) : -1]
    logits: torch.Tensor = model(input_ids=unpadded, logits_to_keep=count, use_cache=False).logits
    return logits


def server_reward(episode_return: list[float | None], **_: Any) -> list[float | None]:
    """Rounded, so that TRL finds no advantage among equal rewards."""
    return [None if paid is None else round(paid * 2**14) / 2**14 for paid in episode_return]


def run_trainer(trainer: Any, report: StepReport, resumable: Resumable | None = None) -> None:
    run_phase(trainer, report, Phase(resumable))


def tokenised(tokenizer: Any, turn: Turn, *later: Turn) -> dict[str, list[int]]:
    chat, transcript = ChatFormat(tokenizer), Transcript()
    for each in (turn, *later):
        transcript.read(tokenizer, each.messages, [chat.end_of_turn])
        transcript.write(chat.reply_ids(each.reply))
    tokens = transcript.prompt + transcript.completion
    mask = [0] * len(transcript.prompt) + transcript.mask
    labels = [token if own else IGNORED for token, own in zip(tokens, mask, strict=True)]
    return {"input_ids": tokens, "labels": labels}


def fit(
    model: Any,
    tokenizer: Any,
    examples: list[Example],
    settings: Settings,
    report: StepReport,
    resumable: Resumable | None = None,
) -> None:
    train_sft(model, tokenizer, examples, settings, report, Phase(resumable))


def warm_up(
    model: Any,
    tokenizer: Any,
    turns: Sequence[Turn],
    settings: Settings,
    report: StepReport,
    resumable: Resumable | None = None,
) -> None:
    examples = teacher_examples(ChatFormat(tokenizer, settings.thinking), turns)
    fit(model, tokenizer, examples, settings, report, resumable)


def _trajectory(prompt: list[int], tokens: list[int], mask: list[int], paid: Any) -> Trajectory:
    replies, start = [], 0
    for is_own, run in groupby(mask):
        end = start + len(list(run))
        if is_own:
            replies.append(Reply("", prompt + tokens[:start], tokens[start:end]))
        start = end
    return Trajectory(replies, paid)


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
    def play(steps_taken: int, policy: Policy) -> list[Group]:
        count = settings.groups_per_step
        due = [prompts[(steps_taken * count + at) % len(prompts)] for at in range(count)]
        trainer = SimpleNamespace(
            model=model,
            processing_class=tokenizer,
            state=SimpleNamespace(global_step=steps_taken),
            vllm_generation=getattr(policy, "engine", None),
        )
        rows = rollouts(processes.own_part([p for p in due for _ in range(places)]), trainer)
        written = rows["completion_ids"]
        masks = rows.get("env_mask") or [[1] * len(tokens) for tokens in written]
        own = list(map(_trajectory, rows["prompt_ids"], written, masks, rows["episode_return"]))
        return list(chunked(processes.gathered(own), places))

    def report(step: int, metrics: dict[str, Any], groups: list[Group]) -> None:
        on_step(step, metrics | {"reward": metrics["mean_reward"]})

    policy = LocalPolicy(model, tokenizer, settings.temperature, max_tokens)
    train_grpo(policy, settings, play, report, Phase(resumable), reference)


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
    def on_step(step: int, metrics: dict[str, Any], groups: list[Group]) -> None:
        report(step, metrics, [t.episode for group in groups for t in group if t.episode])

    sampler = make_sampler(settings.sampler, settings.seed, memory)
    player = GroupPlayer(space, settings, resets, partners or {}, sampler, scaling)
    room = settings.reply_tokens(space.game(settings.game).reply_tokens[settings.role])
    policy = LocalPolicy(model, tokenizer, settings.temperature, room, thinking=settings.thinking)
    train_grpo(policy, settings, player.play_step, on_step, Phase(resumable), reference)
