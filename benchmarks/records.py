"""Rewrites the record of our own runs that the UI ships, from the folders in `recorded`."""

from pathlib import Path

from sparring.client.records import read_record, records_as_json
from sparring.server.ui.records import SHIPPED

RUNS = {
    "debug": "debug-cpu",
    "support": "support",
    "migrate, easy": "migrate",
    "debug self-play, easy": "self-play",
    "sleuth, easy": "sleuth-multi-turn",
}
SAMPLES = 12


def records() -> bytes:
    recorded = Path(__file__).with_name("recorded")
    return records_as_json(
        {name: read_record(str(recorded / folder), SAMPLES) for name, folder in RUNS.items()}
    )


if __name__ == "__main__":
    SHIPPED.write_bytes(records())
