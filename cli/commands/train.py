import json
from contextlib import nullcontext, suppress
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
    from sparring.training.settings import Settings
    from sparring.training.store.run_folder import RunFolder


NewRules = Annotated[
    bool, Option("--new-rules", help="With --resume: go on, though the game's rules have changed.")
]


class PresetName(StrEnum):
    cpu = "cpu"
    cpu_grpo = "cpu-grpo"
    cpu_granite = "cpu-granite"
    gpu = "gpu"


class Mode(StrEnum):
    one_step = "one-step"
    multi_turn = "multi-turn"


def _rollouts(values: list[str], game: "GameInfo", defaults: dict[str, int]) -> dict[str, Any]:
    """A bare size is for every level, and LEVEL=N for one, whichever is given first."""
    levels = list(dict.fromkeys([*game.levels, *game.training.group_sizes]))
    shared: dict[str, Any] = dict(defaults)
    own = {}
    for text in filter(None, map(str.strip, ",".join(values).split(","))):
        level, _, size = text.rpartition("=")
        if not level:
            shared = dict.fromkeys(levels, size)
        elif level in levels:
            own[level] = size
        else:
            raise UsageError(
                f"--rollouts takes N, or LEVEL=N for {', '.join(levels)}: not {text!r}"
            )
    return shared | own


def _value(text: str) -> Any:
    """A list or a mapping is written as JSON. `Settings` reads, or refuses, all else."""
    with suppress(ValueError):
        if text.startswith(("[", "{")):
            return json.loads(text)
    return text


def _settings(
    game: "GameInfo", stored: dict[str, Any] | None, preset: str | None, changes: dict[str, Any]
) -> "Settings":
    """A resumed run keeps what it began with, but for the flags that are given again."""
    from sparring.training.settings import PRESETS, Settings

    with checking("setting"):
        if not stored:
            return Settings.from_preset(preset or PresetName.cpu.value, game, **changes)
        named = {"preset": preset, "device": PRESETS[preset].device} if preset else {}
        options = {"options": stored["options"] | changes["options"]}
        return Settings.model_validate(stored | named | changes | options)


def _print(
    folder: "RunFolder", info: "GameInfo", role: str, as_json: bool, url: str | None
) -> None:
    from sparring.training.evaluation.evaluate import with_interval

    out = folder.path
    results = folder.evaluations() | folder.other_evaluations()
    trained = info.paid_roles if role == "all" else [role]
    adapters = {name: str(folder.adapter(name)) for name in trained}
    if as_json:
        figures = {
            stage: result.model_dump(exclude={"episodes"}) for stage, result in results.items()
        }
        paths = {"adapters": adapters} if role == "all" else {"adapter": adapters[role]}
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
        PresetName | None, Option(help="The model and sizes to start from. cpu by default.")
    ] = None,
    model: flags.Model = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, such as grpo_steps=20."),
    ] = None,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    role: Annotated[
        str | None, Option(help="The role to train, or all. The game has a default.")
    ] = None,
    difficulty: flags.Difficulty = None,
    seed: Annotated[int | None, Option(min=0, help="0 by default.")] = None,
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
            help="The size of a GRPO group. The game has a default for each difficulty.",
        ),
    ] = None,
    report_to: flags.ReportTo = None,
    resume: flags.Resume = False,
    force: flags.Force = False,
    push: Annotated[
        str | None, Option(metavar="OWNER/REPO", help="Upload the adapters at the end.")
    ] = None,
    private: flags.Private = False,
    public: Annotated[
        bool, Option("--public", help="Let --push publish a run on tasks of your own.")
    ] = False,
    vllm: Annotated[
        bool, Option("--vllm", help="Sample rollouts and evaluations with vLLM.")
    ] = False,
    load_in_4bit: flags.FourBit = False,
    minutes: Annotated[
        float | None, Option(help="Fit the whole run, evaluations included, into this time.")
    ] = None,
    dtype: flags.Dtype = None,
    thinking: flags.Thinking = False,
    new_rules: NewRules = False,
) -> None:
    """Train a LoRA adapter with SFT and then GRPO, and measure each stage on held-out tasks."""
    require_training_extra()
    from sparring.training import processes
    from sparring.training.reporting import hub
    from sparring.training.reporting.trackers import tracking
    from sparring.training.store.resuming import start_from, stored_settings

    start = start_from(resume, force)
    stored = stored_settings(out, start, "train")
    changes = {name: _value(text) for name, text in flags.key_values(setting, "--set").items()}
    changes |= flags.given(model=model, mode=mode and mode.value, sources=source, include=include)
    changes |= flags.given(seed=seed, vllm=vllm or None, load_in_4bit=load_in_4bit or None)
    changes |= flags.given(minutes=minutes, dtype=dtype and dtype.value, thinking=thinking or None)
    with tracking(report_to or (), out) as trackers, connect(env_url, tasks, wait) as space:
        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        changes |= flags.given(role=options.pop("role", None), game=game)
        if rollouts:
            sizes = {} if "group_size" in changes else info.under(options).training.group_sizes
            changes["rollouts"] = _rollouts(rollouts, info.under(options), sizes)
        settings = _settings(info, stored, preset and preset.value, changes | {"options": options})
        # Said before the repository is made, and before the libraries take their time to load.
        played = settings.options | {"role": settings.role}
        space.check_answer_key(game, settings.eval_split, played)
        if push and processes.is_main():
            is_own = hub.draws_own_tasks(space, settings)
            hub.prepare_repository(push, private, force, public=public, has_own_data=is_own)

        from sparring.client.inference.four_bits import bitsandbytes_only_if_in_use

        # TRL's vLLM engine needs the bitsandbytes that TRL found when it was imported.
        with nullcontext() if settings.vllm else bitsandbytes_only_if_in_use():
            from sparring.training.pipeline import train

        folder = train(space, settings, out, trackers, start, new_rules)
    if not processes.is_main():
        return
    try:
        url = hub.push(folder, push, private, force, public=public) if push else None
    except SparringError:
        _print(folder, info, settings.role, as_json, None)
        raise
    _print(folder, info, settings.role, as_json, url)
    if push:
        policy = ["--policy", f"hf:{settings.model}", "--adapter", push]
        output.suggest("eval", game, "--role", settings.role, *policy, as_json=as_json)
    else:
        output.suggest("push", out, "OWNER/REPO", as_json=as_json)
