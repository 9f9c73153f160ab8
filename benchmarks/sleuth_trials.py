"""Short SFT trials of one-step sleuth, on 100 easy validation functions."""

import json
from statistics import fmean
from typing import Any

from peft import LoraConfig, get_peft_model
from transformers import set_seed

from sparring.cli.connect import connect
from sparring.client.inference.chat_format import ChatFormat
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes
from sparring.training.algorithms.sft import teacher_examples, train_sft
from sparring.training.machine import keep_freed_memory
from sparring.training.settings import PRESETS, Settings

SMALL = PRESETS["cpu"].model
# The model, the probes shown, the examples, and from how many times as many the shortest are taken.
TRIALS = {
    "plain": (SMALL, 6, 120, 1),
    "curriculum": (SMALL, 6, 120, 3),
    "shorter prompts": (SMALL, 3, 150, 1),
    "larger model": (SMALL.replace("135M", "360M"), 6, 60, 1),
}


def trial(space: Space, name: str, probes: int, examples: int, pool: int) -> dict[str, float]:
    options = {"max_turns": 1, "probes": probes, "difficulty": "easy"}
    resets = draw_episodes(space, "sleuth", "train", examples * pool, 0, options)
    turns = [episode.turns[0] for episode in space.episodes("sleuth", "teacher", resets)]
    if pool > 1:
        turns = sorted(turns, key=lambda turn: len(turn.reply))[:examples]
    set_seed(0)
    base, tokenizer = load_model(name, "cpu")
    lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    model = get_peft_model(base, lora)
    chosen: dict[str, Any] = PRESETS["cpu"].model_dump() | {"sft_steps": examples // 2}
    settings = Settings(**chosen, game="sleuth", role="sleuth")
    train_sft(
        model, tokenizer, teacher_examples(ChatFormat(tokenizer), turns), settings, lambda *_: None
    )
    held_out = draw_episodes(space, "sleuth", "validation", 100, 0, options)
    policy = LocalPolicy(model, tokenizer, max_tokens=48)
    episodes = play_episodes(space, "sleuth", held_out, {"sleuth": policy})
    return {
        "solved": sum(episode.success["sleuth"] for episode in episodes),
        "mean_return": fmean(episode.returns["sleuth"] for episode in episodes),
    }


if __name__ == "__main__":
    keep_freed_memory()
    with connect(None, None, 30) as server:
        for label, arguments in TRIALS.items():
            print(json.dumps({"trial": label, **trial(server, *arguments)}), flush=True)
