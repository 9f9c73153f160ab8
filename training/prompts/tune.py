"""A whole run: optimise, choose on the validation split, measure on the test split, report."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.client.policies.specs import PolicySpec, make_policies
from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.training import processes
from sparring.training.evaluation.evaluate import summarise, with_interval
from sparring.training.prompts.arena import Arena
from sparring.training.prompts.by_gepa import GepaWriter
from sparring.training.prompts.report import CAREFUL, best_until, write_prompt_report
from sparring.training.prompts.settings import CAREFUL_DESK_PROMPT, CAREFUL_PROMPT, TuneSettings
from sparring.training.store.resuming import Start, has_finished, holding
from sparring.training.store.run_folder import RunFolder, StepCallback

_log = logging.getLogger(__name__)


def _writer(arena: Arena, base_url: str | None) -> Any:
    if arena.settings.method == "gepa":
        return GepaWriter(arena, base_url)
    # Imported here, so that GEPA between two endpoints never loads torch.
    from sparring.client.inference.four_bits import bitsandbytes_only_if_in_use

    with bitsandbytes_only_if_in_use():
        from sparring.training.prompts.by_grpo import GrpoWriter

    return GrpoWriter(arena)


def _test(arena: Arena, name: str, prompt: str) -> None:
    (trial,) = arena.compare([prompt], arena.test)
    agent = {"policy": arena.settings.agent, "adapter": arena.settings.adapter, "prompt": prompt}
    result = summarise(trial.episodes, arena.role, "test", {arena.role: agent})
    result.save(arena.folder.eval_file(name))
    arena.log("eval", checkpoint=name, success_rate=result.success_rate, mean_reward=trial.reward)
    _log.info("Test of %s: return %.3f, success %s", name, trial.reward, with_interval(result))


def _stages(arena: Arena, writer: Any) -> None:
    settings, folder = arena.settings, arena.folder
    writer.optimise()
    if arena.step < settings.steps:
        _log.warning("--max-episodes left room for %d of %d steps", arena.step, settings.steps)
    validated = folder.metrics("validation")
    best = best_until(validated, arena.step)["prompt"]
    (folder.path / "best_prompt.txt").write_text(best + "\n", encoding="utf-8")
    for step in sorted({0, (arena.step + 1) // 2, arena.step}):
        _test(arena, f"step-{step}", best_until(validated, step)["prompt"])
    _test(arena, CAREFUL, CAREFUL_DESK_PROMPT if arena.game.is_desk else CAREFUL_PROMPT)
    write_prompt_report(folder)


def tune_prompt(
    space: Space,
    settings: TuneSettings,
    path: Path,
    base_url: str | None = None,
    callbacks: Sequence[StepCallback] = (),
    start: Start = "new",
) -> RunFolder:
    for seat, policy in (("agent", settings.agent), ("writer", settings.writer)):
        if not policy.startswith(("hf:", "openai:")):
            raise UsageError(
                f"the {seat} must be a model, hf:MODEL or openai:MODEL, not {policy!r}"
            )
    folder = RunFolder(path, callbacks)
    if has_finished(folder, settings, start):
        return folder
    if processes.count() > 1:
        raise UsageError("tune-prompt runs in one process: start it without `accelerate launch`")
    arena = Arena(space, settings, folder)
    spec = {arena.role: PolicySpec(settings.agent, settings.adapter)}
    arena.agent = make_policies(space, arena.game, spec, base_url, settings.seed)[arena.role]
    writer = _writer(arena, base_url)
    inputs = [arena.training, arena.validation, arena.test]
    with holding(folder, settings, space.url, inputs, start, arena.game.rules_version):
        arena.reopen()
        _stages(arena, writer)
    return folder
