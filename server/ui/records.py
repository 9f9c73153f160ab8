"""The runs that the UI shows: those that ship with it, and those that the operator names."""

from functools import cache
from pathlib import Path

from sparring.client.records import RunRecord, read_record, read_records

SHIPPED = Path(__file__).with_name("records.json")


@cache
def shipped() -> dict[str, RunRecord]:
    return read_records(SHIPPED)


def record(name: str) -> RunRecord:
    """`name` must be one that the page offers. An operator's run may grow, so is read anew."""
    return shipped().get(name) or read_record(name)
