"""What GRPO adds: SFT then GRPO, against that SFT alone and against SFT for as much longer.

All three start from one warm-up and play the same held-out episodes. Time is the process's CPU
time, so that other work on the machine favours neither. Each seed writes a run folder.
"""

import logging
import time
from argparse import ArgumentParser
from pathlib import Path

from sparring.cli.connect import connect
from sparring.client.tasks import draw_episodes
from sparring.training.algorithms.sft import warm_up
from sparring.training.algorithms.trl_setup import keep_freed_memory
from sparring.training.reporting.report import write_report
from sparring.training.settings import Settings
from sparring.training.stages import Run, seated
from sparring.training.store.run_folder import RunFolder

LONGER = "sft-longer"
# Chosen on the validation split: docs/results.md lists the trials.
SETTINGS = {
    "difficulty": "easy",
    "easy_reply_tokens": 80,
    "eval_episodes": 100,
    "sft_steps": 12,
    "group_size": 8,
    "grpo_steps": 20,
    "grpo_learning_rate": 1e-4,
    "temperature": 0.8,
    "sampler": "adaptive",
}
GAME_SETTINGS = {
    "migrate": {
        "mode": "one-step",
        "easy_reply_tokens": 112,
        "sft_steps": 24,
        "group_size": 4,
        "groups_per_step": 4,
        "grpo_steps": 16,
        "grpo_learning_rate": 3e-4,
    }
}


def sft_for(run: Run, role: str, steps: int) -> None:
    """More of the warm-up, on new episodes of the teacher's, under the name LONGER."""
    settings = run.settings.model_copy(update={"sft_steps": steps})
    count, game = steps * settings.sft_batch, run.game.name
    drawn = draw_episodes(
        run.space,
        game,
        "train",
        count,
        settings.seed + 1000,
        settings.options,
        repeat_small_sources=True,
    )
    turns = [t for e in run.space.episodes(game, "teacher", seated(drawn, role)) for t in e.turns]
    run.adapters.add(LONGER, run.warmed_up[role])
    with run.adapters.using(LONGER) as model:
        warm_up(model, run.adapters.tokenizer, turns, settings, lambda *_: None)


def compare_stages(run: Run, with_longer: bool) -> None:
    (role,) = run.roles
    run.folder.create(run.settings, run.space.url)
    run.add_adapters()
    start = time.process_time()
    run.sft(role)
    per_step = (time.process_time() - start) / run.settings.sft_steps
    run.warmed_up[role] = run.adapters.weights(role)
    run.evaluate("sft", {role: role})
    start = time.process_time()
    run.grpo(role, run.plan.take_groups())
    seconds = time.process_time() - start
    run.evaluate("final", {role: role})
    if with_longer:
        steps, start = round(seconds / per_step), time.process_time()
        sft_for(run, role, steps)
        spent = time.process_time() - start
        run.log("budget", role, grpo_cpu_seconds=seconds, sft_cpu_seconds=spent, sft_steps=steps)
        run.evaluate(LONGER, {role: LONGER})
    write_report(run.folder)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--game", default="debug")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-longer", action="store_true", help="Leave the third arm out")
    flags = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("sparring").setLevel(logging.INFO)
    keep_freed_memory()
    changes = SETTINGS | GAME_SETTINGS.get(flags.game, {})
    changes |= dict(text.split("=") for text in flags.set) | {"seed": flags.seed}
    with connect(None, None, 30) as space:
        settings = Settings.from_preset("cpu", space.game(flags.game), **changes)
        compare_stages(Run(space, settings, RunFolder(flags.output)), not flags.no_longer)


if __name__ == "__main__":
    main()
