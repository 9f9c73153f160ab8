from enum import StrEnum
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError
from typer import Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import UsageError, describe_invalid


class PresetName(StrEnum):
    cpu = "cpu"
    gpu = "gpu"


def train(
    game: flags.Game,
    out: Annotated[Path, Option("--output", "-o", help="The run folder to create.")],
    preset: Annotated[
        PresetName, Option(help="The model and sizes to start from.")
    ] = PresetName.cpu,
    model: Annotated[str | None, Option(help="Another model, from the Hub or a folder.")] = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, such as grpo_steps=20."),
    ] = None,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    role: Annotated[str | None, Option(help="The seat to train. The game has a default.")] = None,
    difficulty: flags.Difficulty = None,
    seed: flags.Seed = 0,
    option: flags.ResetOptions = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    as_json: flags.Json = False,
) -> None:
    """Train a LoRA adapter with SFT and then GRPO, and measure each stage on held-out tasks."""
    from sparring.client.policies.specs import require_training_extra
    from sparring.training.evaluate import with_interval
    from sparring.training.runs import require_unused
    from sparring.training.settings import PRESETS, Settings

    require_unused(out)
    require_training_extra()
    chosen = PRESETS[preset].model_dump() | flags.key_values(setting, "--set")
    with connect(env_url, tasks, wait) as space:
        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        seat = options.pop("role", info.default_role)
        if seat == "all":
            raise UsageError(f"train one role at a time: --role {' or '.join(info.roles)}")
        chosen |= {"game": game, "role": seat, "seed": seed, "options": options}
        try:
            settings = Settings.model_validate(chosen | ({"model": model} if model else {}))
        except ValidationError as error:
            raise UsageError(describe_invalid(error, "setting")) from None

        from sparring.training.pipeline import train

        folder = train(space, settings, out)
    results = folder.evaluations()
    if as_json:
        figures = {
            stage: result.model_dump(exclude={"episodes"}) for stage, result in results.items()
        }
        output.print_json({"run": str(out), "adapter": str(folder.adapter(seat)), **figures})
        return
    sources = results["base"].by_source
    output.print_table(
        ["Stage", "Success (95% interval)", *(f"{s}, {sources[s].n} tasks" for s in sources)],
        (
            [
                stage,
                with_interval(result),
                *(
                    with_interval(result.by_source[s]) if s in result.by_source else ""
                    for s in sources
                ),
            ]
            for stage, result in results.items()
        ),
    )
    output.say(f"Report: {out / 'report.md'}\nAdapter: {folder.adapter(seat)}")
