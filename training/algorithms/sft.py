"""LoRA SFT with TRL, on the teacher's replies or on any examples."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from sparring.models import Turn
from sparring.training import processes
from sparring.training.algorithms.trajectories import Transcript
from sparring.training.algorithms.trl_setup import StepReport, run_trainer, trainer_arguments
from sparring.training.chat.collect import conversations
from sparring.training.chat.tokens import IGNORED, Example
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Resumable

STEPS_PER_CHECKPOINT = 10


def tokenised(tokenizer: Any, turn: Turn, *later: Turn) -> dict[str, list[int]]:
    """The prompts that the policy is given, with each reply and its stop token to learn."""
    transcript, stop = Transcript(), tokenizer.eos_token_id
    for each in (turn, *later):
        transcript.read(tokenizer, each.messages, [stop])
        transcript.write([*tokenizer.encode(each.reply, add_special_tokens=False), stop])
    pairs = zip(transcript.completion, transcript.mask, strict=True)
    return {
        "input_ids": transcript.prompt + transcript.completion,
        "labels": [IGNORED] * len(transcript.prompt)
        + [token if own else IGNORED for token, own in pairs],
    }


def summed_loss(model: Any, inputs: Any) -> torch.Tensor:
    """Over one sequence, with logits only where there is a label."""
    (labels,) = inputs["labels"]
    positions = (labels != IGNORED).nonzero()[:, 0]
    logits = model(
        input_ids=inputs["input_ids"][:, :-1], logits_to_keep=positions - 1, use_cache=False
    ).logits
    return torch.nn.functional.cross_entropy(logits[0].float(), labels[positions], reduction="sum")


class OneSequenceSFTTrainer(SFTTrainer):
    """TRL's loss, for a micro-batch of one sequence."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        # The count is of all processes' tokens, and their gradients will be averaged.
        return summed_loss(model, inputs) * processes.count() / int(num_items_in_batch)


def fit(
    model: Any,
    tokenizer: Any,
    examples: list[Example],
    settings: Settings,
    report: StepReport,
    resumable: Resumable | None = None,
) -> None:
    with TemporaryDirectory() as scratch:
        config = SFTConfig(
            **trainer_arguments(settings, model, settings.sft_batch, scratch),
            max_steps=settings.sft_steps,
            learning_rate=settings.sft_learning_rate,
            warmup_steps=settings.sft_steps // 20,
            max_length=None,
        )
        kind = OneSequenceSFTTrainer if settings.micro_batch == 1 else SFTTrainer
        dataset = Dataset.from_list(examples)
        trainer = kind(model, config, train_dataset=dataset, processing_class=tokenizer)
        run_trainer(trainer, lambda step, logs: report(step, {"loss": logs["loss"]}), resumable)


def warm_up(
    model: Any,
    tokenizer: Any,
    turns: Sequence[Turn],
    settings: Settings,
    report: StepReport,
    resumable: Resumable | None = None,
) -> None:
    examples = [tokenised(tokenizer, *one) for one in conversations(turns)]
    fit(model, tokenizer, examples, settings, report, resumable)
