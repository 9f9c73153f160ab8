"""A whole run: optimise, choose on the validation split, measure on the test split, report."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.client.policies.specs import PolicySpec, make_policies
from sparring.client.space import Space
from sparring.errors import SparringError, UsageError
from sparring.files import write_whole
from sparring.training import identity, processes
from sparring.training.evaluation.evaluate import headline, summarise, with_interval
from sparring.training.prompts.arena import Arena
from sparring.training.prompts.by_gepa import GepaWriter
from sparring.training.prompts.report import CAREFUL, write_prompt_report
from sparring.training.prompts.settings import TuneSettings
from sparring.training.store.migrations import as_when_it_began
from sparring.training.store.resuming import RunJob, Start, is_finished, running
from sparring.training.store.run_folder import RunFolder, StepCallback, report_hints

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
    if not result.complete:
        arena.journal.forget_last()  # So that a resumed run plays them again.
        raise SparringError(f"{headline(result)} --resume tries again")
    result.save(arena.folder.eval_file(name))
    arena.log("eval", checkpoint=name, success_rate=result.success_rate, mean_reward=trial.reward)
    _log.info("Test of %s: return %.3f, success %s", name, trial.reward, with_interval(result))


def _stages(arena: Arena, writer: Any) -> None:
    settings, folder = arena.settings, arena.folder
    writer.optimise()
    if arena.step < settings.steps:
        _log.warning("--max-episodes allowed %d of %d steps", arena.step, settings.steps)
    best = arena.best_until(arena.step).prompt
    if best == arena.start:
        _log.warning("No written prompt won an episode and earned more, so the first one is kept")
    write_whole(folder.path / "best_prompt.txt", best + "\n")
    for step in sorted({0, (arena.step + 1) // 2, arena.step}):
        _test(arena, f"step-{step}", arena.best_until(step).prompt)
    if careful := arena.game.training.careful_prompt:
        _test(arena, CAREFUL, careful)
    write_prompt_report(folder, is_ending=True)


def _job(arena: Arena, base_url: str | None, vouched_for: list[str]) -> RunJob:
    settings = arena.settings
    specs = {"agent": PolicySpec(settings.agent, settings.adapter)}
    facts = identity.policy_facts(specs | {"writer": PolicySpec(settings.writer)}, base_url)
    del facts["policies"]  # The settings name them.
    tasks = identity.tasks_digest([*arena.training, *arena.validation, *arena.test])
    rules = arena.game.rules_version
    return RunJob(settings, arena.draws, vouched_for, rules_version=rules, tasks=tasks, **facts)


def tune_prompt(
    space: Space,
    settings: TuneSettings,
    path: Path,
    base_url: str | None = None,
    callbacks: Sequence[StepCallback] = (),
    start: Start = "new",
    same_model: bool = False,
    new_rules: bool = False,
) -> RunFolder:
    for part, policy in (("agent", settings.agent), ("writer", settings.writer)):
        if not policy.startswith(("hf:", "openai:")):
            raise UsageError(
                f"the {part} must be a model, hf:MODEL or openai:MODEL, not {policy!r}"
            )
    folder = RunFolder(path, callbacks)
    if processes.count() > 1:
        raise UsageError("tune-prompt runs in one process: start it without `accelerate launch`")
    if start == "resume":
        space = as_when_it_began(space, folder)
    arena = Arena(space, settings, folder)
    agent = PolicySpec(settings.agent, settings.adapter, max_tokens=settings.agent_tokens)
    spec = {arena.role: agent}
    arena.agent = make_policies(space, arena.game, spec, base_url, settings.seed)[arena.role]
    writer = _writer(arena, base_url)
    job = _job(arena, base_url, identity.vouched_for(same_model, new_rules))
    if is_finished(folder, start):
        job.require_same(folder)
        return folder
    with running(folder, job, space.url, start):
        folder.update_record(report=report_hints(arena.game))
        arena.reopen()
        _stages(arena, writer)
    return folder
