"""Writes a training script and its config, for a user to edit."""

from pathlib import Path

import yaml

from sparring.files import check_destination, write_whole
from sparring.training.chat.settings import SftSettings

_SCRIPT = Path(__file__).with_name("scaffold_script.py")
_HEADER = (
    "# Paths are from this folder. `steps`, unless null, overrides the epochs.\n"
    "# `lora` goes to PEFT's LoraConfig, and `trainer` to TRL's SFTConfig.\n"
)


def write_scaffold(settings: SftSettings, folder: Path, force: bool = False) -> Path:
    """Write the two files, and return the script's path."""
    is_local = Path(settings.model).exists()
    config = {
        "model": str(Path(settings.model).absolute()) if is_local else settings.model,
        "data": str(Path(settings.data).absolute()),
        "output": "adapter",
        **settings.model_dump(
            include={"steps", "learning_rate", "max_length", "held_out", "load_in_4bit"}
        ),
        "lora": {
            "r": settings.lora_rank,
            "lora_alpha": 2 * settings.lora_rank,
            "target_modules": "all-linear",
        },
        "trainer": {
            "num_train_epochs": settings.epochs,
            "per_device_train_batch_size": settings.batch_size,
            "per_device_eval_batch_size": settings.batch_size,
            "seed": settings.seed,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "save_strategy": "no",
            "report_to": "none",
        },
    }
    files = {
        folder / "train.py": _SCRIPT.read_text(encoding="utf-8"),
        folder / "config.yaml": _HEADER + yaml.safe_dump(config, sort_keys=False),
    }
    for path in files:
        check_destination(path, force)
    for path, text in files.items():
        write_whole(path, text)
    return folder / "train.py"
