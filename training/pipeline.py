"""A whole run: evaluate, warm up, evaluate, GRPO, evaluate, report."""

import logging
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file
from transformers import set_seed

from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.errors import SparringError, UsageError
from sparring.models import Episode
from sparring.training.evaluate import summarise, with_interval
from sparring.training.grpo import reinforce
from sparring.training.report import no_signal_warning, write_report
from sparring.training.runs import RunFolder
from sparring.training.settings import Settings
from sparring.training.sft import warm_up
from sparring.training.trainers import keep_freed_memory

_log = logging.getLogger(__name__)


class _Run:
    def __init__(self, space: Space, settings: Settings, folder: RunFolder) -> None:
        """Does all that a user's mistake can stop, before anything is written."""
        self.space, self.settings, self.folder = space, settings, folder
        self.started = time.monotonic()
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise UsageError(
                "the gpu preset needs a CUDA GPU, and none was found: use --preset cpu"
            )
        game, seed = settings.game, settings.seed
        options = {"max_turns": 1, **settings.options, "role": settings.role}
        # No task is evaluated twice, so a small split gives fewer episodes.
        drawn = draw_episodes(
            space, game, settings.eval_split, settings.eval_episodes, seed, options
        )
        self.eval_resets = list({reset["task_id"]: reset for reset in drawn[::-1]}.values())[::-1]
        space.reset(game, self.eval_resets[0])
        lessons = settings.sft_steps * settings.sft_batch
        count = lessons + settings.grpo_steps * settings.groups_per_step
        resets = draw_episodes(
            space, game, "train", count, seed, options, repeat_small_sources=True
        )
        self.sft_resets, self.grpo_resets = resets[:lessons], resets[lessons:]
        set_seed(seed)
        self.model, self.tokenizer = load_model(settings.model, settings.device)

    def log(self, stage: str, **metrics: Any) -> None:
        seconds = round(time.monotonic() - self.started, 1)
        self.folder.log_metrics(stage, role=self.settings.role, seconds=seconds, **metrics)

    def evaluate(self, stage: str) -> None:
        settings, total = self.settings, len(self.eval_resets)
        _log.info("Evaluating %s on %d %s tasks", stage, total, settings.eval_split)
        episodes = play_episodes(
            self.space,
            settings.game,
            self.eval_resets,
            {settings.role: LocalPolicy(self.model, self.tokenizer)},
            on_progress=lambda done: _log.info("  %d of %d", done, total),
        )
        described = {"policy": f"hf:{settings.model}", "temperature": 0.0, "stage": stage}
        result = summarise(episodes, settings.role, settings.eval_split, {settings.role: described})
        result.save(self.folder.eval_file(stage))
        self.log("eval", checkpoint=stage, success_rate=result.success_rate)
        _log.info("Success of %s: %s", stage, with_interval(result))

    def add_adapter(self) -> None:
        rank = self.settings.lora_rank
        # Dropout would make the policy that is trained differ from the one that sampled.
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=2 * rank,
            lora_dropout=0.0,
            target_modules="all-linear",
        )
        self.model = get_peft_model(self.model, lora)

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: w.cpu().clone() for name, w in get_peft_model_state_dict(self.model).items()}

    def save_adapter(self) -> dict[str, torch.Tensor]:
        """Returns the weights as they are on disk."""
        path = self.folder.adapter(self.settings.role)
        self.model.save_pretrained(path)
        return load_file(path / "adapter_model.safetensors")

    def sft(self) -> None:
        settings = self.settings
        _log.info("Collecting %d of the teacher's episodes", len(self.sft_resets))
        episodes = self.space.episodes(settings.game, "teacher", self.sft_resets)
        self.folder.log_episodes("sft", 0, episodes)
        turns = [turn for e in episodes if e.success.get(settings.role) for turn in e.turns]
        losses = []

        def report(step: int, metrics: dict[str, float]) -> None:
            self.log("sft", step=step, **metrics)
            losses.append(metrics["loss"])
            if step % 10 == 0 or step == settings.sft_steps:
                _log.info(
                    "SFT step %d of %d: loss %.3f", step, settings.sft_steps, fmean(losses[-10:])
                )

        warm_up(self.model, self.tokenizer, turns, settings, report)

    def grpo(self) -> None:
        def report(step: int, metrics: dict[str, Any], episodes: list[Episode]) -> None:
            self.folder.log_episodes("grpo", step, episodes)
            self.log("grpo", step=step, **metrics)
            _log.info(
                "GRPO step %d of %d: mean reward %.2f, groups with equal rewards %.0f%%",
                step,
                self.settings.grpo_steps,
                metrics["mean_reward"],
                100 * metrics["equal_reward_groups"],
            )

        reinforce(self.model, self.tokenizer, self.space, self.grpo_resets, self.settings, report)
        if warning := no_signal_warning(self.folder.metrics("grpo")):
            _log.warning(warning)


def check_trained(initial: dict[str, torch.Tensor], saved: dict[str, torch.Tensor]) -> None:
    if not all(weight.isfinite().all() for weight in saved.values()):
        raise SparringError("training diverged: the saved adapter has weights that are not finite")
    if all(torch.equal(initial[name], weight) for name, weight in saved.items()):
        raise SparringError("the saved adapter's weights did not change: nothing was learned")


def train(space: Space, settings: Settings, path: Path) -> RunFolder:
    keep_freed_memory()
    folder = RunFolder(path)
    run = _Run(space, settings, folder)
    folder.create(settings, space.url)
    run.evaluate("base")
    run.add_adapter()
    initial = run.weights()
    if settings.sft_steps:
        run.sft()
        run.save_adapter()  # If GRPO is cut short, the warm-up is not lost.
        run.evaluate("sft")
    if settings.grpo_steps:
        run.grpo()
    check_trained(initial, run.save_adapter())
    run.evaluate("final")
    write_report(folder)
    return folder
