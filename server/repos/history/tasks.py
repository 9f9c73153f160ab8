"""A task from history: a tree, the tree that fixed it, and the tests that tell them apart."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from sparring.server.repos.scope import Scope
from sparring.server.repos.trees import Changes, File, Files, changes_between
from sparring.server.splits import Split

_TEST_LIST = "tests.txt"


class HistoryTask(BaseModel):
    """`tree`, `fixed_tree` and `test_list` are in the pack's store. The last has all the tests.

    `failing` fail before the fix. `patched` is what the tests themselves replace in their runner,
    and `test_seconds` the time of the slowest. `described_by` is the model that wrote `statement`.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    origin: Literal["history", "imported"]
    split: Split = "test"
    difficulty: Literal["easy", "medium", "hard"]
    date: str
    commit: str | None
    base_commit: str
    statement: str
    described_by: str | None = None
    failing: list[str]
    scope: Scope
    patched: list[str] = []
    test_seconds: float
    collection_seconds: float
    tree: str = ""
    fixed_tree: str = ""
    test_list: str = ""

    def __hash__(self) -> int:
        return hash(self.id)


def as_test_list(tests: list[str]) -> Files:
    return {_TEST_LIST: File("\n".join(tests).encode(errors="surrogatepass"))}


def tests_in(test_list: Files) -> list[str]:
    return test_list[_TEST_LIST].data.decode(errors="surrogatepass").split("\n")


def fix_between(before: Files, after: Files, scope: Scope) -> Changes:
    """The part of a commit that a solver has to make."""
    return {n: data for n, data in changes_between(before, after).items() if scope.holds(n)}
