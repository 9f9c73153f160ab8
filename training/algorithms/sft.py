"""LoRA SFT with TRL, on the teacher's replies or on any examples."""

from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from sparring.client.inference.chat_format import ChatFormat
from sparring.models import Turn
from sparring.training.algorithms.settings import SftStepSettings
from sparring.training.algorithms.trajectories import TokenSequence, token_sequences
from sparring.training.algorithms.tree_loss import (
    WeightedSequence,
    backward,
    trains_on_trees,
    tree_batches,
)
from sparring.training.algorithms.trl_setup import (
    Phase,
    StepReport,
    building,
    run_phase,
    scratch_folder,
    trainer_arguments,
)
from sparring.training.chat.collect import conversations
from sparring.training.chat.tokens import IGNORED, Example

STEPS_PER_CHECKPOINT = 10


def teacher_examples(chat: ChatFormat, turns: Sequence[Turn]) -> list[Example]:
    """The prompts that the policy will be given, with each reply and its stop token to learn."""
    return [
        {
            "input_ids": list(sequence.tokens),
            "labels": [
                t if own else IGNORED for t, own in zip(sequence.tokens, sequence.mask, strict=True)
            ],
        }
        for conversation in conversations(turns)
        for sequence in token_sequences(
            (chat.prompt_ids(turn.messages, turn.tools), chat.reply_ids(turn.reply, turn.tools))
            for turn in conversation
        )
    ]


def summed_loss(model: Any, inputs: Any) -> torch.Tensor:
    """Over one sequence, with logits only where there is a label."""
    (labels,) = inputs["labels"]
    positions = (labels != IGNORED).nonzero()[:, 0]
    logits = model(
        input_ids=inputs["input_ids"][:, :-1], logits_to_keep=positions - 1, use_cache=False
    ).logits
    return torch.nn.functional.cross_entropy(logits[0].float(), labels[positions], reduction="sum")


class TreeSFTTrainer(SFTTrainer):
    """TRL's loss on a prefix tree: no padding is read, and a prompt gets no logits."""

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        rows = []
        for ids, labels in zip(
            inputs["input_ids"].tolist(), inputs["labels"].tolist(), strict=True
        ):
            mask = [label != IGNORED for label in labels]
            end = len(mask) - mask[::-1].index(True)
            sequence = TokenSequence(tuple(ids[:end]), tuple(mask[:end]))
            rows.append(WeightedSequence(sequence, 1 / int(num_items_in_batch)))
        trees = tree_batches(rows)
        return backward(model, trees, lambda tree: -(tree.weights * tree.log_probs(model)).sum())


def train_sft(
    model: Any,
    tokenizer: Any,
    examples: list[Example],
    settings: SftStepSettings,
    report: StepReport,
    phase: Phase | None = None,
) -> None:
    """The learning rate rises for a twentieth of the steps, and then falls to zero."""
    on_trees, ramp_steps = trains_on_trees(model, settings), settings.sft_steps // 20
    if on_trees:  # The tree splits a batch by itself.
        micro_batch = settings.sft_batch
    else:
        longest = max(len(example["input_ids"]) for example in examples)
        micro_batch = min(settings.micro_batch, max(settings.micro_batch_tokens // longest, 1))
    settings = settings.model_copy(update={"micro_batch": micro_batch})
    phase = phase or Phase()
    with scratch_folder(phase) as scratch:
        config = SFTConfig(
            **trainer_arguments(settings, model, settings.sft_batch, scratch),
            max_steps=settings.sft_steps,
            learning_rate=settings.sft_learning_rate,
            max_length=None,
        )
        kind, dataset = TreeSFTTrainer if on_trees else SFTTrainer, Dataset.from_list(examples)
        with building(model):
            trainer = kind(model, config, train_dataset=dataset, processing_class=tokenizer)
        run_phase(
            trainer,
            lambda step, logs: report(step, {"loss": logs["loss"]}),
            phase,
            lambda step, progress: min((step + 1) / (ramp_steps + 1), 1 - progress),
        )
