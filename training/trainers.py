"""What the SFT and GRPO stages share of TRL's set-up."""

import ctypes
import math
import platform
from collections.abc import Callable
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback

from sparring.training.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def trainer_arguments(settings: Settings, model: Any, batch: int, scratch: str) -> dict[str, Any]:
    """`batch` is the sequences in one optimiser step."""
    on_cpu = settings.device == "cpu"
    micro_batch = math.gcd(batch, settings.micro_batch)
    return {
        "output_dir": scratch,
        "seed": settings.seed,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": batch // micro_batch,
        "use_cpu": on_cpu,
        "bf16": model.dtype == torch.bfloat16,
        "fp16": model.dtype == torch.float16,
        "activation_checkpointing": not on_cpu,
        "pad_to_multiple_of": None,
        "dataloader_pin_memory": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


class _OnStep(TrainerCallback):
    def __init__(self, report: Callable[[int, dict[str, float]], None]) -> None:
        self._report = report

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            self._report(state.global_step, kwargs["logs"])


def run_trainer(trainer: Any, report: Callable[[int, dict[str, float]], None]) -> None:
    """Train, with each step's logs going to `report` and none to standard output."""
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_OnStep(report))
    trainer.train()
    # Mixed precision wraps `forward`. The next stage must find the model as it was.
    trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)


def last_token_logits(
    model: Any, input_ids: torch.Tensor, mask: torch.Tensor, count: int
) -> torch.Tensor:
    """The logits that predict the last `count` tokens of one sequence, with its padding cut off.

    On a CPU, TRL also computes logits for the prompt, which adds a third to a small model's step.
    """
    unpadded = input_ids[:, int(mask[0].argmax()) :]
    logits: torch.Tensor = model(
        input_ids=unpadded[:, :-1], logits_to_keep=count, use_cache=False
    ).logits
    return logits
