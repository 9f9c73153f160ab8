"""Trains one warmed-up debug adapter with each sampler in turn, and compares the two.

Usage: python benchmarks/sampler.py ADAPTER
"""

import json
import sys
import time
from statistics import fmean
from typing import Any

from peft import PeftModel
from transformers import set_seed

from sparring.cli.connect import connect
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.training.algorithms.grpo import reinforce
from sparring.training.algorithms.trl_setup import keep_freed_memory
from sparring.training.evaluation.evaluate import Evaluation, summarise, with_interval
from sparring.training.reporting.report import paired_gain
from sparring.training.settings import PRESETS, ROLLOUTS, Settings

STEPS, EVAL_EPISODES = 10, 80
OPTIONS = {"role": "solver", "max_turns": 1}


def trained_with(sampler: str, adapter: str, space: Space) -> Evaluation:
    changes: dict[str, Any] = {"grpo_steps": STEPS, "sampler": sampler, "rollouts": ROLLOUTS}
    settings = Settings(**PRESETS["cpu"].model_dump() | changes, game="debug", role="solver")
    set_seed(0)
    base, tokenizer = load_model(settings.model, "cpu")
    model = PeftModel.from_pretrained(base, adapter, is_trainable=True)
    groups = STEPS * settings.groups_per_step
    resets = draw_episodes(space, "debug", "train", groups, 1, OPTIONS, repeat_small_sources=True)
    rows: list[dict[str, Any]] = []
    started = time.monotonic()
    reinforce(model, tokenizer, space, resets, settings, lambda _, row, __: rows.append(row))
    seconds = time.monotonic() - started
    held_out = draw_episodes(space, "debug", "validation", EVAL_EPISODES, 0, OPTIONS)
    episodes = play_episodes(space, "debug", held_out, {"solver": LocalPolicy(model, tokenizer)})
    result = summarise(episodes, "solver", "validation", {"solver": {}})
    figures = {
        "sampler": sampler,
        "groups_with_signal": 1 - fmean(row["equal_reward_groups"] for row in rows),
        "rollouts": sum(sum(row["group_sizes"]) for row in rows),
        "seconds": round(seconds),
        "validation": with_interval(result),
    }
    print(json.dumps(figures), flush=True)
    return result


if __name__ == "__main__":
    keep_freed_memory()
    with connect(None, None, 30) as server:
        fixed, adaptive = (
            trained_with(name, sys.argv[1], server) for name in ("fixed", "adaptive")
        )
    print(json.dumps({"adaptive_less_fixed": paired_gain(fixed, adaptive)}))
