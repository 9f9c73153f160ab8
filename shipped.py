"""The trained adapters that come with a checkout or a Space, in `adapters/GAME/ROLE`.

They are too large for the wheel, so an installed package looks for them in the working directory.
"""

from dataclasses import dataclass
from pathlib import Path

from sparring.models import AdapterInfo, Episode

WEIGHT_FILES = ("adapter_config.json", "adapter_model.safetensors")
CARD, SCORE, EPISODES = "README.md", "score.json", "episodes.jsonl"


@dataclass(frozen=True)
class ShippedAdapter:
    """`path` is a plain PEFT adapter."""

    path: Path
    info: AdapterInfo

    def episodes(self) -> list[Episode]:
        """The first test episodes of those that its score is from, whether won or lost."""
        lines = (self.path / EPISODES).read_bytes().splitlines()
        return list(map(Episode.model_validate_json, lines))

    def files(self) -> list[Path]:
        """What a download or an upload holds."""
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
