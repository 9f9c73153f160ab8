"""What the SFT and GRPO stages share of TRL's set-up."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback

from sparring.client.inference.four_bits import bitsandbytes_only_if_in_use
from sparring.training import processes
from sparring.training.algorithms.adapters import Weights, saving_weights
from sparring.training.algorithms.settings import TrainerSettings
from sparring.training.algorithms.timing import SamplingClock
from sparring.training.store.checkpoints import Resumable

StepReport = Callable[[int, dict[str, float]], None]
# The share of the peak learning rate, given the steps taken and the share of the training done.
RateSchedule = Callable[[int, float], float]


@dataclass(frozen=True)
class Phase:
    """One stretch of an adapter's training, which is the whole of it by default.

    `adam` is the optimiser's state: it is read at the start, and rewritten at the end. `time_used`
    gives the share of the phase's time that has gone, and the phase ends when all of it has.
    `clock` is the one that times any other policy that plays in a GRPO step.
    """

    resumable: Resumable | None = None
    time_used: Callable[[], float] = lambda: 0.0
    adam: Weights = field(default_factory=dict)
    steps_before: int = 0
    steps_after: int = 0
    clock: SamplingClock = field(default_factory=SamplingClock)


def scratch_folder(phase: Phase) -> AbstractContextManager[str]:
    """Where TRL writes: inside the run, if there is one, so that a kill leaves nothing else."""
    return nullcontext(str(phase.resumable.scratch)) if phase.resumable else TemporaryDirectory()


def trainer_arguments(
    settings: TrainerSettings, model: Any, batch: int | None, scratch: str
) -> dict[str, Any]:
    """`batch` is the sequences in one optimiser step, over all of the processes.

    It is None for a trainer that splits its own steps into micro-batches.
    """
    on_cpu = settings.device == "cpu"
    own_batch = batch // processes.count() if batch else 2
    most = settings.micro_batch if batch else own_batch
    micro_batch = max(size for size in range(1, most + 1) if own_batch % size == 0)
    return {
        "output_dir": scratch,
        "seed": settings.seed,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": own_batch // micro_batch,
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


@contextmanager
def building(model: Any) -> Iterator[None]:
    """Wraps the making of a TRL trainer, and keeps the adapter's weights as they were.

    TRL casts a quantised model's adapter to bf16, in which a small update rounds to nothing.
    """
    before = [(weight, weight.data) for weight in model.parameters() if weight.requires_grad]
    with bitsandbytes_only_if_in_use():
        yield
    for weight, data in before:
        weight.data = data


class _Steps(TrainerCallback):
    def __init__(self, report: StepReport, phase: Phase, schedule: RateSchedule | None) -> None:
        self._report, self._phase, self._schedule = report, phase, schedule
        self._time_used = 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step:  # The checkpoint has given the optimiser its state.
            return
        for key, value in self._phase.adam.items():
            name, _, moment = key.rpartition(".")
            weight = kwargs["model"].get_parameter(name)
            kwargs["optimizer"].state[weight][moment] = value.to(weight.device, copy=True)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._phase.steps_after:
            for name, weight in kwargs["model"].named_parameters():
                moments = kwargs["optimizer"].state.get(weight, {})
                self._phase.adam.update({f"{name}.{key}": value for key, value in moments.items()})

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        phase, step = self._phase, state.global_step
        # A step samples alike whether or not the run was resumed before it.
        seed = f"{args.seed} {phase.steps_before + step} {processes.rank()}"
        torch.manual_seed(Random(seed).getrandbits(32))
        self._time_used = phase.time_used()
        if self._schedule:
            # A phase that is short of time goes through its schedule faster.
            done = max(step, min(self._time_used, 1) * (state.max_steps - 1))
            total = phase.steps_before + state.max_steps + phase.steps_after
            factor = self._schedule(phase.steps_before + step, (phase.steps_before + done) / total)
            for group in kwargs["optimizer"].param_groups:
                group["lr"] = args.learning_rate * factor

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        used, resumable = self._phase.time_used(), self._phase.resumable
        if 2 * used - self._time_used >= 1:  # Another such step would not fit.
            control.should_training_stop = True
        elif resumable and state.global_step < state.max_steps:
            control.should_save = resumable.is_due(state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        assert self._phase.resumable
        self._phase.resumable.save(Path(args.output_dir, f"checkpoint-{state.global_step}"))

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            self._report(state.global_step, kwargs["logs"])


def run_phase(
    trainer: Any, report: StepReport, phase: Phase, schedule: RateSchedule | None = None
) -> None:
    """Train, with each step's logs going to `report` and none to standard output."""
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Steps(report, phase, schedule))
    trainer._save_checkpoint = saving_weights(Path(trainer.args.output_dir))(
        trainer._save_checkpoint
    )
    start = phase.resumable and phase.resumable.start
    trainer.train(str(start) if start else None)
    # Mixed precision wraps `forward`. The next stage must find the model as it was.
    trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
