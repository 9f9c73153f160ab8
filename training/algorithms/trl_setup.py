"""What the SFT and GRPO stages share of TRL's set-up."""

import ctypes
import math
import platform
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback

from sparring.errors import UsageError
from sparring.training import processes
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Resumable

StepReport = Callable[[int, dict[str, float]], None]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def check_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise UsageError("the gpu preset needs a CUDA GPU, and none was found: use --preset cpu")


def check_batch(size: int, name: str) -> None:
    if size % processes.count():
        raise UsageError(f"{name} is {size}, which {processes.count()} processes cannot share")


def trainer_arguments(settings: Settings, model: Any, batch: int, scratch: str) -> dict[str, Any]:
    """`batch` is the sequences in one optimiser step, over all of the processes."""
    batch //= processes.count()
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
        "logging_nan_inf_filter": False,
        "ddp_find_unused_parameters": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


class _OnStep(TrainerCallback):
    def __init__(self, report: StepReport, resumable: Resumable | None) -> None:
        self._report, self._resumable = report, resumable

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """A step samples alike whether or not the run was resumed before it."""
        torch.manual_seed(
            Random(f"{args.seed} {state.global_step} {processes.rank()}").getrandbits(32)
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._resumable and state.global_step < state.max_steps:
            control.should_save = state.global_step % self._resumable.every == 0

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        assert self._resumable
        self._resumable.save(Path(args.output_dir, f"checkpoint-{state.global_step}"))

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            self._report(state.global_step, kwargs["logs"])


def run_trainer(trainer: Any, report: StepReport, resumable: Resumable | None = None) -> None:
    """Train, with each step's logs going to `report` and none to standard output."""
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_OnStep(report, resumable))
    trainer.train(str(resumable.start) if resumable and resumable.start else None)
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
