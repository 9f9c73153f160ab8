"""GRPO's rollouts a second: Sparring against stock TRL.

Usage: python benchmarks/grpo_speed.py ADAPTER. Each way runs in a process of its own, from the same
adapter, on the same tasks and with the same groups. Its first step warms the caches, and is not
timed. It fails if an aim is missed.
"""

import json
import subprocess
import sys
import time
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from peft import PeftConfig, PeftModel
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from sparring.cli.connect import connect
from sparring.client.inference import cpu
from sparring.client.inference.cpu import cpu_has_bf16
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.models import Action
from sparring.training.algorithms.grpo import train_grpo
from sparring.training.algorithms.rollouts import GroupPlayer
from sparring.training.machine import keep_freed_memory
from sparring.training.settings import Settings

GROUPS, GROUP_SIZE, REPLY_TOKENS, LEARNING_RATE = 2, 16, 80, 3e-4
OPTIONS: dict[str, dict[str, Any]] = {
    "debug": {"role": "solver", "max_turns": 1, "difficulty": "easy"},
    # Its policy and tools make a long prompt, which all of a step's rollouts share.
    "library": {"role": "agent", "max_turns": 1},
}
DESK = f"desk:{Path(__file__).parents[1] / 'examples/library_desk.py'}"
TIMES_STOCK, SHARE_OF_PEAK = 15, 0.3

Tick = Callable[..., None]


def stock(
    space: Space, game: str, model: Any, tokenizer: Any, resets: list[Any], tick: Tick
) -> None:
    """As `examples/plain_trl.py` does it, in the given precision."""

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            tick()

    with space.env(game) as env, TemporaryDirectory() as scratch:

        def reward(completions: list[Any], reset: list[Any], **_: Any) -> list[float | None]:
            rewards = []
            for (reply,), options in zip(completions, reset, strict=True):
                env.reset(**options)
                rewards.append(env.step(Action(message=reply["content"])).reward)
            return rewards

        rows = [{"prompt": env.reset(**r).observation.messages, "reset": r} for r in resets]
        config = GRPOConfig(
            scratch,
            use_cpu=True,
            bf16=model.dtype == torch.bfloat16,
            activation_checkpointing=False,
            pad_to_multiple_of=None,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=GROUPS * GROUP_SIZE // 4,
            num_generations=GROUP_SIZE,
            max_completion_length=REPLY_TOKENS,
            max_steps=len(resets) // GROUPS,
            learning_rate=LEARNING_RATE,
            warmup_steps=5,
            shuffle_dataset=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = Dataset.from_list(rows)
        trainer = GRPOTrainer(model, reward, config, data, None, tokenizer, callbacks=[Clock()])
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def sparring(
    space: Space, game: str, model: Any, tokenizer: Any, resets: list[Any], tick: Tick
) -> None:
    """Only groups of equal rewards are skipped."""
    sizes = {"groups_per_step": GROUPS, "group_size": GROUP_SIZE, "options": OPTIONS[game]}
    sizes |= {"grpo_steps": len(resets) // GROUPS}
    chosen = Settings.from_preset(
        "cpu", space.game(game), grpo_learning_rate=LEARNING_RATE, **sizes
    )
    policy = LocalPolicy(model, tokenizer, chosen.temperature, REPLY_TOKENS)
    train_grpo(policy, chosen, GroupPlayer(space, chosen, resets).play_step, tick)


def count_products() -> list[int]:
    """A running count of the floating-point operations in the frozen weights' products."""
    counts, product = [], cpu._PackedWeight.product

    def counted(weight: Any, rows: torch.Tensor, matrix: Any) -> torch.Tensor:
        counts.append(2 * len(rows) * matrix.numel())
        return product(weight, rows, matrix)

    cpu._PackedWeight.product = counted  # type: ignore[method-assign,assignment]
    return counts


def measure(way: str, game: str, adapter: str, url: str, steps: int) -> dict[str, float]:
    keep_freed_memory()
    space, is_ours = Space(url), way == "Sparring"
    name = str(PeftConfig.from_pretrained(adapter).base_model_name_or_path)
    base, tokenizer = load_model(name, "cpu", dtype="auto" if is_ours else None)
    base = base.bfloat16() if way.endswith("bf16") else base
    model = PeftModel.from_pretrained(base, adapter, is_trainable=True)
    resets = draw_episodes(space, game, "train", 200, 0, OPTIONS[game])[-GROUPS * (steps + 1) :]
    counts, ticks = count_products() if is_ours else [], []
    set_seed(0)
    train = stock if way.startswith("Stock") else sparring

    def tick(*_: Any) -> None:
        ticks.append((time.monotonic(), sum(counts)))

    train(space, game, model, tokenizer, resets, tick)
    seconds, operations = (last - first for first, last in zip(ticks[0], ticks[-1], strict=True))
    return {"rate": steps * GROUPS * GROUP_SIZE / seconds, "gflops": operations / seconds / 1e9}


def peak_gflops(dtype: torch.dtype) -> float:
    """The best of ten large products, on every core."""
    matrix, times = torch.randn(2048, 2048).to(dtype), []
    reordered = torch.ops.mkldnn._reorder_linear_weight(matrix, 2048)
    for _ in range(10):
        start = time.perf_counter()
        torch.ops.mkldnn._linear_pointwise(matrix, reordered, None, "none", [], "")
        times.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(times) / 1e9


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("adapter")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--game", choices=OPTIONS, default="debug")
    parser.add_argument("--alone", action="store_true", help="leave out stock TRL, which is slow")
    parser.add_argument("--child", nargs=2, help=SUPPRESS)
    flags = parser.parse_args()
    if flags.child:
        way, url = flags.child
        print(json.dumps(measure(way, flags.game, flags.adapter, url, flags.steps)))
        return
    precisions = [] if flags.alone else ["fp32", "bf16"] if cpu_has_bf16() else ["fp32"]
    ways, found = ["Sparring", *(f"Stock TRL, {name}" for name in precisions)], {}
    with connect(None, None if flags.game == "debug" else [DESK], 30) as space:
        for way in ways:
            command = [sys.executable, __file__, *sys.argv[1:], "--child", way, space.url]
            output = subprocess.check_output(command, text=True)
            found[way] = json.loads(output.splitlines()[-1])
            ratio = found["Sparring"]["rate"] / found[way]["rate"]
            print(f"| {way} | {found[way]['rate']:.2f} | {ratio:.1f} |", flush=True)
    reached = found["Sparring"]["gflops"]
    peak = peak_gflops(torch.bfloat16 if cpu_has_bf16() else torch.float32)
    print(f"Products: {reached:.0f} of {peak:.0f} GFLOP/s, or {reached / peak:.0%}")
    fastest_stock = max((found[way]["rate"] for way in ways[1:]), default=0)
    is_slow = found["Sparring"]["rate"] < TIMES_STOCK * fastest_stock
    sys.exit(is_slow or reached < SHARE_OF_PEAK * peak)


if __name__ == "__main__":
    main()
