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


class Mode(StrEnum):
    one_step = "one-step"
    multi_turn = "multi-turn"


def _rollouts(values: list[str] | None, defaults: dict[str, int]) -> dict[str, str | int]:
    sizes: dict[str, str | int] = dict(defaults)
    for text in sorted(",".join(values or ()).split(","), key=lambda text: "=" in text):
        level, _, size = text.strip().rpartition("=")
        if level and level not in list(flags.Level):
            raise UsageError(f"--rollouts takes N, easy=N, medium=N or hard=N, not {text!r}")
        if level or size:
            sizes |= dict.fromkeys([level] if level else map(str, flags.Level), size)
    return sizes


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
    role: Annotated[
        str | None, Option(help="The seat to train, or all. The game has a default.")
    ] = None,
    difficulty: flags.Difficulty = None,
    seed: flags.Seed = 0,
    option: flags.ResetOptions = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    as_json: flags.Json = False,
    mode: Annotated[
        Mode | None, Option(help="Train on one move or whole episodes. The game has a default.")
    ] = None,
    source: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only tasks from this source. Repeatable.")
    ] = None,
    include: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Train only on this task, or pattern of tasks. Repeatable."),
    ] = None,
    rollouts: Annotated[
        list[str] | None,
        Option(
            metavar="[DIFFICULTY=]N",
            help="The size of a GRPO group: 8, 16 and 24 for easy, medium and hard by default.",
        ),
    ] = None,
    report_to: flags.ReportTo = None,
) -> None:
    """Train a LoRA adapter with SFT and then GRPO, and measure each stage on held-out tasks."""
    from sparring.client.policies.specs import require_training_extra
    from sparring.training.evaluate import with_interval
    from sparring.training.runs import require_unused
    from sparring.training.settings import ROLLOUTS, Settings, preset_for
    from sparring.training.trackers import tracking

    require_unused(out)
    require_training_extra()
    changes = flags.key_values(setting, "--set")
    sizes = _rollouts(rollouts, {} if "group_size" in changes else ROLLOUTS)
    with tracking(report_to or (), out) as trackers, connect(env_url, tasks, wait) as space:
        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        seat = options.pop("role", info.default_role)
        way = str(mode or changes.get("mode") or next(iter(info.training_modes)))
        chosen = preset_for(preset, game, way, seat) | {"rollouts": sizes} | changes
        chosen |= {"mode": way, "sources": source or [], "include": include or []}
        chosen |= {"game": game, "role": seat, "seed": seed, "options": options}
        try:
            settings = Settings.model_validate(chosen | ({"model": model} if model else {}))
        except ValidationError as error:
            raise UsageError(describe_invalid(error, "setting")) from None

        from sparring.training.pipeline import train

        folder = train(space, settings, out, trackers)
    results = folder.evaluations() | folder.other_evaluations()
    trained = info.paid_roles if seat == "all" else [seat]
    adapters = {name: str(folder.adapter(name)) for name in trained}
    if as_json:
        figures = {
            stage: result.model_dump(exclude={"episodes"}) for stage, result in results.items()
        }
        paths = {"adapters": adapters} if seat == "all" else {"adapter": adapters[seat]}
        output.print_json({"run": str(out), **paths, **figures})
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
    output.say(f"Report: {out / 'report.md'}\nAdapter: {', '.join(adapters.values())}")
