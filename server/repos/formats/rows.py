"""The rows that `mine --import` reads, in SWE-bench's form or in SWE-smith's."""

from pathlib import Path

from pydantic import BaseModel, Json, ValidationError

from sparring.errors import UsageError, describe_invalid
from sparring.server.functions.sources.row_files import rows_in


class Row(BaseModel):
    """Some datasets hold their lists as JSON text."""

    instance_id: str | int | None = None
    patch: str
    problem_statement: str = ""
    FAIL_TO_PASS: list[str] | Json[list[str]] = []
    PASS_TO_PASS: list[str] | Json[list[str]] = []
    base_commit: str | None = None
    test_patch: str = ""

    @property
    def task_id(self) -> str:
        return "" if self.instance_id is None else str(self.instance_id).strip()

    @property
    def is_of_swe_bench(self) -> bool:
        """Some of SWE-smith's rows have a `base_commit` too, but they bring no tests."""
        return bool(self.base_commit and self.test_patch.strip())


def read_rows(path: Path) -> dict[str, Row]:
    """By the name to report each under. Raises UsageError, naming the place of a bad row."""
    rows, taken = {}, set()
    for place, fields in rows_in(path, str(path)):
        if not isinstance(fields, dict):
            raise UsageError(f"{path}, {place}: a row must be an object")
        try:
            row = Row.model_validate({key: v for key, v in fields.items() if v is not None})
        except ValidationError as error:
            raise UsageError(f"{path}, {place}: {describe_invalid(error, 'field')}") from None
        rows[f"{row.task_id} ({place})" if row.task_id else place] = row
        if row.task_id in taken:  # It is then given an id, as a row that has none is.
            row.instance_id = None
        taken.add(row.task_id)
    if not rows:
        raise UsageError(f"{path} has no rows")
    return rows
