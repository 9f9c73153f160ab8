"""The runs that the UI shows: those that ship with it, and those that the operator names."""

from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from sparring.client.records import RecordedScore, RunRecord, read_record

SHIPPED = Path(__file__).with_name("records.json")


class ShippedRun(RunRecord):
    """`baselines` are the scripts' scores on the same test episodes.

    `partners` says, for each evaluation, who was in the game's other seats.
    """

    format_version: int = 2
    baselines: dict[str, RecordedScore]
    partners: dict[str, str]

    def gains(self, before: str, after: str) -> bool:
        """Whether the later stage's interval lies wholly above the earlier one's."""
        return self.scores[after].ci95[0] > self.scores[before].ci95[1]

    @property
    def grpo_gain(self) -> float:
        return self.scores["final"].success_rate - self.scores["sft"].success_rate


SHIPPED_RUNS = TypeAdapter(dict[str, ShippedRun])


@cache
def shipped() -> dict[str, ShippedRun]:
    return SHIPPED_RUNS.validate_json(SHIPPED.read_bytes())


def record(name: str) -> RunRecord:
    """`name` must be one that the page offers. An operator's run may grow, so is read anew."""
    return shipped().get(name) or read_record(name)
