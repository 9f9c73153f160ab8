"""The warm-up: LoRA SFT on the teacher's replies."""

from collections.abc import Callable, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from sparring.models import Turn
from sparring.training.settings import Settings
from sparring.training.trainers import run_trainer, trainer_arguments
from sparring.training.transcripts import Transcript


def tokenised(tokenizer: Any, turn: Turn, *later: Turn) -> dict[str, list[int]]:
    """The prompts that the policy is given, with each reply and its stop token to learn."""
    transcript, stop = Transcript(), tokenizer.eos_token_id
    for each in (turn, *later):
        transcript.read(tokenizer, each.messages, [stop])
        transcript.write([*tokenizer.encode(each.reply, add_special_tokens=False), stop])
    pairs = zip(transcript.completion, transcript.mask, strict=True)
    return {
        "input_ids": transcript.prompt + transcript.completion,
        "labels": [-100] * len(transcript.prompt)
        + [token if own else -100 for token, own in pairs],
    }


def _conversations(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Turns that continue one another make one sequence, so that no prompt is read twice."""
    found: list[list[Turn]] = []
    so_far = None
    for turn in turns:
        if turn.messages[:-1] != so_far:
            found.append([])
        found[-1].append(turn)
        so_far = [*turn.messages, {"role": "assistant", "content": turn.reply}]
    return found


class OneSequenceSFTTrainer(SFTTrainer):
    """TRL's loss, for a micro-batch of one sequence, with logits only where there is a label."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        (labels,) = inputs["labels"]
        positions = (labels != -100).nonzero()[:, 0]
        logits = model(
            input_ids=inputs["input_ids"][:, :-1], logits_to_keep=positions - 1, use_cache=False
        ).logits
        loss = torch.nn.functional.cross_entropy(
            logits[0].float(), labels[positions], reduction="sum"
        )
        return loss / int(num_items_in_batch)


def warm_up(
    model: Any,
    tokenizer: Any,
    turns: Sequence[Turn],
    settings: Settings,
    report: Callable[[int, dict[str, float]], None],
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
        dataset = Dataset.from_list([tokenised(tokenizer, *one) for one in _conversations(turns)])
        trainer = kind(model, config, train_dataset=dataset, processing_class=tokenizer)
        run_trainer(trainer, lambda step, logs: report(step, {"loss": logs["loss"]}))
