"""Where a GRPO step of the cpu preset spends its time, with and without shared prompts.

Give it a debug adapter. Both ways start from its weights and sample the same rollouts.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from peft import PeftModel

from sparring.cli.connect import connect
from sparring.client.policies.local import load_model
from sparring.client.tasks import draw_episodes
from sparring.training.algorithms.grpo import reinforce
from sparring.training.algorithms.rollouts import Rollouts
from sparring.training.algorithms.trl_setup import keep_freed_memory
from sparring.training.settings import Settings

STEPS = 3


def timed(spent: Counter[str], name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        start = time.perf_counter_ns()
        try:
            return function(*arguments)
        finally:
            spent[name] += time.perf_counter_ns() - start

    return call


def main(adapter: str) -> None:
    keep_freed_memory()
    with connect(None, None, 30) as space:
        resets = draw_episodes(space, "debug", "train", 2 * STEPS, options={"role": "solver"})
        for shared in (False, True):
            changes = {"grpo_steps": STEPS, "share_prompts": shared}
            settings = Settings.from_preset("cpu", space.game("debug"), **changes)
            model, tokenizer = load_model(settings.model, "cpu")
            model = PeftModel.from_pretrained(model, adapter, is_trainable=True)
            spent: Counter[str] = Counter()
            with (
                patch.object(Rollouts, "__call__", timed(spent, "rollouts", Rollouts.__call__)),
                patch.object(Rollouts, "generate", timed(spent, "generation", Rollouts.generate)),
            ):
                timed(spent, "all", reinforce)(
                    model, tokenizer, space, resets, settings, lambda *_: None
                )
            parts = {
                "generation": spent["generation"],
                "learning": spent["all"] - spent["rollouts"],
                "the environment": spent["rollouts"] - spent["generation"],
            }
            print(f"share_prompts={shared}: {spent['all'] / 1e9 / STEPS:.1f} s for each step")
            for name, time_ns in parts.items():
                print(f"  {name:16} {time_ns / 1e9 / STEPS:6.2f} s {time_ns / spent['all']:6.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
