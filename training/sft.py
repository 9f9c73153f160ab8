"""The warm-up: LoRA SFT on the teacher's replies."""

from collections.abc import Callable, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from sparring.client.policies.local import prompt_ids
from sparring.models import Turn
from sparring.training.settings import Settings
from sparring.training.trainers import last_token_logits, run_trainer, trainer_arguments


def tokenised(tokenizer: Any, turn: Turn) -> dict[str, list[int]]:
    """The very prompt that the policy is given, then the reply and its stop token to learn."""
    prompt = prompt_ids(tokenizer, turn.messages)
    reply = [*tokenizer.encode(turn.reply, add_special_tokens=False), tokenizer.eos_token_id]
    return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}


class OneSequenceSFTTrainer(SFTTrainer):
    """TRL's loss, for a micro-batch of one sequence, without the prompt's logits."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        targets = inputs["labels"][inputs["labels"] != -100]
        logits = last_token_logits(
            model, inputs["input_ids"], inputs["attention_mask"], len(targets)
        )
        loss = torch.nn.functional.cross_entropy(logits[0].float(), targets, reduction="sum")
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
        dataset = Dataset.from_list([tokenised(tokenizer, turn) for turn in turns])
        trainer = kind(model, config, train_dataset=dataset, processing_class=tokenizer)
        run_trainer(trainer, lambda step, logs: report(step, {"loss": logs["loss"]}))
