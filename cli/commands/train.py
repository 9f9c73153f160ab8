from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import SparringError, UsageError, checking, require_training_extra

if TYPE_CHECKING:
    from sparring.models import GameInfo
    from sparring.training.store.run_folder import RunFolder


class PresetName(StrEnum):
    cpu = "cpu"
    cpu_grpo = "cpu-grpo"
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


def _print(
    folder: "RunFolder", info: "GameInfo", seat: str, as_json: bool, url: str | None
) -> None:
    from sparring.training.evaluation.evaluate import with_interval

    out = folder.path
    results = folder.evaluations() | folder.other_evaluations()
    trained = info.paid_roles if seat == "all" else [seat]
    adapters = {name: str(folder.adapter(name)) for name in trained}
    if as_json:
        figures = {
            stage: result.model_dump(exclude={"episodes"}) for stage, result in results.items()
        }
        paths = {"adapters": adapters} if seat == "all" else {"adapter": adapters[seat]}
        output.print_json({"run": str(out), **paths, **figures, **flags.given(url=url)})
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
    if url:
        output.say(f"Pushed to {url}")


def train(
    game: flags.Game,
    out: Annotated[Path, Option("--output", "-o", help="The run folder to create.")],
    preset: Annotated[
        PresetName, Option(help="The model and sizes to start from.")
    ] = PresetName.cpu,
    model: flags.Model = None,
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
    resume: flags.Resume = False,
    force: flags.Force = False,
    push: Annotated[
        str | None, Option(metavar="OWNER/REPO", help="Upload the adapters at the end.")
    ] = None,
    private: flags.Private = False,
    vllm: Annotated[bool, Option("--vllm", help="Sample GRPO's rollouts with vLLM.")] = False,
    load_in_4bit: flags.FourBit = False,
    minutes: Annotated[
        float | None, Option(help="Fit the whole run, evaluations included, into this time.")
    ] = None,
    dtype: flags.Dtype = None,
    thinking: flags.Thinking = False,
) -> None:
    """Train a LoRA adapter with SFT and then GRPO, and measure each stage on held-out tasks."""
    require_training_extra()
    from sparring.training import processes
    from sparring.training.reporting import hub
    from sparring.training.reporting.trackers import tracking
    from sparring.training.settings import PRESETS, ROLLOUTS, Settings
    from sparring.training.store.resuming import start_from, stored_settings

    start = start_from(resume, force)
    stored = stored_settings(out, start, "train")
    changes: dict[str, Any] = flags.key_values(setting, "--set")
    if rollouts:
        changes["rollouts"] = _rollouts(rollouts, {} if "group_size" in changes else ROLLOUTS)
    changes |= flags.given(model=model, mode=mode and mode.value, sources=source, include=include)
    changes |= flags.given(seed=seed or None, vllm=vllm or None, load_in_4bit=load_in_4bit or None)
    changes |= flags.given(minutes=minutes, dtype=dtype and dtype.value, thinking=thinking or None)
    with tracking(report_to or (), out) as trackers, connect(env_url, tasks, wait) as space:
        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        changes |= flags.given(role=options.pop("role", None), game=game)
        with checking("setting"):
            if stored:
                device = {} if preset == PresetName.cpu else {"device": PRESETS[preset].device}
                changes["options"] = stored["options"] | options
                settings = Settings.model_validate(stored | device | changes)
            else:
                settings = Settings.from_preset(preset, info, **changes | {"options": options})
        if push and processes.is_main():
            hub.prepare_repository(push, private, force)

        from sparring.client.inference.four_bits import bitsandbytes_only_if_in_use

        # TRL's vLLM engine needs the bitsandbytes that TRL found when it was imported.
        with nullcontext() if settings.vllm else bitsandbytes_only_if_in_use():
            from sparring.training.pipeline import train

        folder = train(space, settings, out, trackers, start)
    if not processes.is_main():
        return
    try:
        url = hub.push(folder, push, private, force) if push else None
    except SparringError:
        _print(folder, info, settings.role, as_json, None)
        raise
    _print(folder, info, settings.role, as_json, url)
    if push:
        policy = ["--policy", f"hf:{settings.model}", "--adapter", push]
        output.suggest("eval", game, "--role", settings.role, *policy, as_json=as_json)
    else:
        output.suggest("push", out, "OWNER/REPO", as_json=as_json)
