"""Puts one role's adapter from a run into `adapters/`, in bf16, and scores the file that it wrote.

python benchmarks/ship_adapter.py RUN ROLE "THE COMMAND THAT MADE THE RUN"
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file, save_file

from sparring.models import AdapterInfo
from sparring.shipped import CARD, EPISODES, SCORE, WEIGHT_FILES
from sparring.training.evaluation.evaluate import Evaluation
from sparring.training.reporting.markdown import render
from sparring.training.store.run_folder import RunFolder

ROOT = Path(__file__).parents[1]
_RECORDED_EPISODES = 8


def _copy_in_bf16(source: Path, target: Path) -> None:
    config, weights = WEIGHT_FILES
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / config, target)
    halved = {name: tensor.bfloat16() for name, tensor in load_file(source / weights).items()}
    save_file(halved, target / weights, {"format": "pt"})


def _scored(words: list[str], root: Path) -> Evaluation:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "score.json")
        command = [sys.executable, "-P", "-m", "sparring.cli", *words, "-o", str(file)]
        subprocess.run(command, check=True, cwd=root)
        return Evaluation.load(file)


def ship(run: Path, role: str, command: str, root: Path = ROOT, url: str | None = None) -> None:
    folder = RunFolder(run)
    settings = folder.settings()
    place = Path("adapters", settings["game"], role)
    _copy_in_bf16(folder.adapter(role), root / place)
    options = settings["options"] | {"role": role}
    words = ["eval", settings["game"], "--policy", f"hf:{settings['model']}", "--role", role]
    words += ["--adapter", str(place), "--dtype", "float32"]
    words += ["--episodes", str(folder.evaluations()["final"].n)]
    for name, value in settings["options"].items():
        words += ["--option", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
    result = _scored([*words, "--env-url", url] if url else words, root)
    figures = result.model_dump(include={"game", "role", "success_rate", "ci95", "rules_version"})
    info = AdapterInfo(**figures, model=settings["model"], episodes=result.n, options=options)
    (root / place / SCORE).write_text(info.model_dump_json(indent=1) + "\n", encoding="utf-8")
    lines = (episode.model_dump_json() + "\n" for episode in result.episodes[:_RECORDED_EPISODES])
    (root / place / EPISODES).write_text("".join(lines), encoding="utf-8")
    render(
        Path(__file__).with_name("shipped_card.md.jinja"),
        root / place / CARD,
        info=info,
        result=result,
        settings=settings,
        trained_by=command,
        scored_by=f"sparring {shlex.join(words)}",
    )


if __name__ == "__main__":
    ship(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
