from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sparring.cli import flags, output
from sparring.cli.commands.evaluate import SameModel
from sparring.cli.commands.train import NewRules
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import checking, require_training_extra


class Method(StrEnum):
    grpo = "grpo"
    gepa = "gepa"


def tune_prompt(
    out: Annotated[Path, Option("--output", "-o", help="The run folder to create.")],
    method: Annotated[Method, Option(help="Train a writer, or let one reflect on transcripts.")],
    policy: Annotated[
        str | None, Option(metavar="P", help="The frozen agent: hf:MODEL or openai:MODEL.")
    ] = None,
    adapter: Annotated[str | None, Option(metavar="PATH", help="The agent's LoRA adapter.")] = None,
    writer: Annotated[
        str | None, Option(metavar="P", help="Who writes the prompts. GRPO needs hf:MODEL.")
    ] = None,
    start_prompt: Annotated[
        str | None, Option(metavar="TEXT", help="The prompt to improve on. The game has a default.")
    ] = None,
    steps: Annotated[int | None, Option(min=0, help="Steps of the optimiser.")] = None,
    max_episodes: Annotated[
        int | None, Option(min=1, help="A cap on all of the agent's episodes.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, such as customers=8."),
    ] = None,
    report_to: flags.ReportTo = None,
    base_url: flags.BaseUrl = None,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    difficulty: flags.Difficulty = None,
    seed: Annotated[int | None, Option(min=0, help="0 by default.")] = None,
    option: flags.ResetOptions = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    as_json: flags.Json = False,
    resume: flags.Resume = False,
    force: flags.Force = False,
    same_model: SameModel = False,
    new_rules: NewRules = False,
) -> None:
    """Optimise the support agent's system prompt, and leave its weights alone."""
    require_training_extra()
    from sparring.training.evaluation.evaluate import with_interval
    from sparring.training.prompts.settings import TuneSettings
    from sparring.training.reporting.trackers import tracking
    from sparring.training.store.resuming import start_from, stored_settings

    start = start_from(resume, force)
    stored = stored_settings(out, start, "tune-prompt") or {}
    chosen: dict[str, Any] = stored | flags.key_values(setting, "--set") | {"method": method.value}
    chosen |= flags.given(agent=policy, adapter=adapter, writer=writer, start_prompt=start_prompt)
    chosen |= flags.given(steps=steps, max_episodes=max_episodes, seed=seed)
    with tracking(report_to or (), out) as trackers, connect(env_url, tasks, wait) as space:
        info = space.game(chosen.get("game", "support"))
        options = flags.reset_options(info, option, None, difficulty)
        chosen["options"] = stored.get("options", {}) | options
        with checking("setting"):
            settings = TuneSettings.model_validate(chosen)

        from sparring.training.prompts.report import checkpoints
        from sparring.training.prompts.tune import tune_prompt

        folder = tune_prompt(space, settings, out, base_url, trackers, start, same_model, new_rules)
    results = checkpoints(folder)
    if as_json:
        figures = {
            name: result.model_dump(exclude={"episodes"}) for name, result in results.items()
        }
        best = (out / "best_prompt.txt").read_text(encoding="utf-8").removesuffix("\n")
        output.print_json({"run": str(out), "best_prompt": best, "test": figures})
        return
    output.print_table(
        ["Prompt", "Mean return", "Success (95% interval)"],
        ([name, f"{r.mean_return:+.3f}", with_interval(r)] for name, r in results.items()),
    )
    output.say(f"Report: {out / 'report.md'}\nBest prompt: {out / 'best_prompt.txt'}")
