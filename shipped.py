"""What comes with Sparring: its built-in tasks, and the trained adapters in `adapters/GAME/ROLE`.

The adapters are too large for the wheel, so an installed package looks in the working directory.
"""

from dataclasses import dataclass
from pathlib import Path

from sparring.models import AdapterInfo, Episode

WEIGHT_FILES = ("adapter_config.json", "adapter_model.safetensors")
CARD, SCORE = "README.md", "score.json"
EPISODES, BASE_EPISODES = "episodes.jsonl", "base_episodes.jsonl"
# An empty file. It marks an adapter whose run met only built-in tasks.
BUILT_IN_MARK = "built-in-tasks"


def is_built_in(game: str, source: str) -> bool:
    """Whether that source's tasks are Sparring's, which are public, and not a user's own."""
    return source.startswith("builtin:") or (game, source) == ("support", "desk:bank")


@dataclass(frozen=True)
class ShippedAdapter:
    """`path` is a plain PEFT adapter."""

    path: Path
    info: AdapterInfo

    @property
    def name(self) -> str:
        return f"{self.info.game}/{self.info.role}"

    @property
    def has_own_data(self) -> bool:
        """Whether it may have been trained on a user's own tasks."""
        return not (self.path / BUILT_IN_MARK).exists()

    def episodes(self, file: str = EPISODES) -> list[Episode]:
        """Its recorded episodes on training tasks. Any others would show held-out answers."""
        lines = (self.path / file).read_bytes().splitlines() if (self.path / file).exists() else []
        recorded = map(Episode.model_validate_json, lines)
        return [episode for episode in recorded if episode.tags.get("split") == "train"]

    def pairs(self) -> list[tuple[Episode, Episode]]:
        """The base model's episode and the adapter's, for each task that both played."""
        base = {episode.key: episode for episode in self.episodes(BASE_EPISODES)}
        return [(base[own.key], own) for own in self.episodes() if own.key in base]

    def files(self) -> list[Path]:
        """What a download or a model repository holds."""
        return [self.path / name for name in (*WEIGHT_FILES, CARD, SCORE)]


def adapters_in(folder: Path) -> list[ShippedAdapter]:
    return [
        ShippedAdapter(path.parent, AdapterInfo.model_validate_json(path.read_bytes()))
        for path in sorted(folder.glob(f"*/*/{SCORE}"))
    ]


def shipped_adapters() -> list[ShippedAdapter]:
    return adapters_in(Path(__file__).with_name("adapters")) or adapters_in(
        Path("adapters").absolute()
    )
