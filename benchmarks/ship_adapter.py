"""Puts one role's adapter from a run into `adapters/`, at a lower rank, and scores that file.

python benchmarks/ship_adapter.py RUN ROLE RANK "THE COMMAND THAT MADE THE RUN" [OPTION=VALUE ...]

The options replace the run's own, for the score. `episodes=N` replaces the size of its evaluations.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from peft import LoraConfig, PeftModel
from safetensors.torch import save_file

from sparring.benchmarks.sample_episodes import SAMPLES, record_samples
from sparring.benchmarks.truncation import truncated
from sparring.cli.connect import connect
from sparring.client.inference.chat_format import ChatFormat
from sparring.client.policies.local import load_model
from sparring.models import AdapterInfo, Episode
from sparring.shipped import BUILT_IN_MARK, CARD, SCORE, WEIGHT_FILES, ShippedAdapter
from sparring.training.algorithms.sft import teacher_examples
from sparring.training.evaluation.evaluate import Evaluation
from sparring.training.reporting.hub import has_own_data
from sparring.training.reporting.markdown import render
from sparring.training.store.run_folder import RunFolder

ROOT = Path(__file__).parents[1]
_EPISODES_FOR_TRUNCATION = 20


def _write_smaller(folder: RunFolder, role: str, rank: int, target: Path) -> None:
    """In bf16. What the truncation keeps is judged on the run's training episodes."""
    base, tokenizer = load_model(folder.settings()["model"], "cpu")
    model = PeftModel.from_pretrained(base, folder.adapter(role))
    rows = [row for row in folder.rows("episodes.jsonl") if row["options"]["role"] == role]
    episodes = map(Episode.model_validate, Random(0).choices(rows, k=_EPISODES_FOR_TRUNCATION))
    turns = [turn for episode in episodes for turn in episode.turns if turn.role == role]
    texts = [example["input_ids"] for example in teacher_examples(ChatFormat(tokenizer), turns)]
    weights = {name: w.bfloat16().contiguous() for name, w in truncated(model, texts, rank).items()}
    config = LoraConfig.from_pretrained(str(folder.adapter(role)))
    config.r, config.lora_alpha = rank, config.lora_alpha * rank // config.r
    config.save_pretrained(str(target))
    save_file(weights, target / WEIGHT_FILES[1], {"format": "pt"})


def _scored(words: list[str], root: Path) -> Evaluation:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "score.json")
        command = [sys.executable, "-P", "-m", "sparring.cli", *words, "-o", str(file)]
        subprocess.run(command, check=True, cwd=root)
        return Evaluation.load(file)


def ship(
    run: Path,
    role: str,
    rank: int,
    command: str,
    *changes: str,
    root: Path = ROOT,
    url: str | None = None,
) -> None:
    folder = RunFolder(run)
    settings = folder.settings()
    place = Path("adapters", settings["game"], role)
    _write_smaller(folder, role, rank, root / place)
    changed = dict(change.split("=") for change in changes)
    episodes = changed.pop("episodes", folder.evaluations()["final"].n)
    settings["options"] |= changed
    options = settings["options"] | {"role": role}
    words = ["eval", settings["game"], "--policy", f"hf:{settings['model']}", "--role", role]
    words += ["--adapter", str(place), "--dtype", "float32"]
    words += ["--episodes", str(episodes)]
    for name, value in settings["options"].items():
        words += ["--option", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
    result = _scored([*words, "--env-url", url] if url else words, root)
    figures = result.model_dump(include={"game", "role", "success_rate", "ci95", "rules_version"})
    info = AdapterInfo(**figures, model=settings["model"], episodes=result.n, options=options)
    (root / place / SCORE).write_text(info.model_dump_json(indent=1) + "\n", encoding="utf-8")
    if has_own_data(folder):
        (root / place / BUILT_IN_MARK).unlink(missing_ok=True)
    else:
        (root / place / BUILT_IN_MARK).touch()
    with connect(url, None, 30) as space:
        record_samples(space, ShippedAdapter(root / place, info), min(result.n, SAMPLES))
    render(
        Path(__file__).with_name("shipped_card.md.jinja"),
        root / place / CARD,
        info=info,
        result=result,
        settings=settings,
        rank=rank,
        trained_by=command,
        scored_by=f"sparring {shlex.join(words)}",
    )


if __name__ == "__main__":
    ship(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), *sys.argv[4:])
