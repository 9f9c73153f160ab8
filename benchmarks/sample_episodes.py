"""Records the episodes that the demo shows for each adapter in `adapters/`, and its base model's.

Usage: python benchmarks/sample_episodes.py [GAME/ROLE ...]

They are on training tasks, since a won episode shows its task's answer. All are kept, won or lost.
"""

import sys

from sparring import Space, play_episodes
from sparring.cli.connect import connect
from sparring.client.policies.local import LocalPolicy, load_adapters, load_model
from sparring.client.tasks import draw_episodes
from sparring.shipped import BASE_EPISODES, EPISODES, ShippedAdapter, shipped_adapters

SAMPLES = 6


def record_samples(space: Space, adapter: ShippedAdapter, count: int = SAMPLES) -> None:
    info = adapter.info
    base, tokenizer = load_model(info.model, "cpu")
    model = load_adapters(base, {info.role: str(adapter.path)})
    resets = draw_episodes(space, info.game, "train", count, options=info.options)
    # A role that has no adapter under its own name plays the bare model.
    for file, adapted_role in ((EPISODES, info.role), (BASE_EPISODES, "")):
        policy = LocalPolicy(model, tokenizer, adapters=[adapted_role])
        episodes = play_episodes(space, info.game, resets, {info.role: policy})
        lines = (episode.model_dump_json() + "\n" for episode in episodes)
        (adapter.path / file).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    with connect(None, None, 30) as server:
        for one in shipped_adapters():
            if not sys.argv[1:] or one.name in sys.argv[1:]:
                record_samples(server, one)
