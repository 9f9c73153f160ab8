"""Lets prompt tuning resume: the optimiser runs again, and the models' answers come from here.

So no batch is paid for twice, and the optimiser needs no way to save its own state.
"""

import json
from collections import deque
from collections.abc import Callable
from typing import Any

from sparring.errors import SparringError
from sparring.training.store.run_folder import RunFolder

JOURNAL_FORMAT_VERSION = 1
_NAME = "checkpoints/journal.jsonl"


class Journal:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._earlier: deque[dict[str, Any]] = deque()

    def reopen(self) -> None:
        self._folder.drop_cut_line(_NAME)
        self._earlier = deque(self._folder.rows(_NAME))
        self._folder.skip_logged_lines()

    def forget_last(self) -> None:
        with (self._folder.path / _NAME).open("rb+") as file:
            file.truncate(sum(list(map(len, file))[:-1]))

    def once(self, question: object, ask: Callable[[], Any]) -> Any:
        """`question` tells one call from another. It and the answer are JSON data."""
        if not self._earlier:
            entry = {"question": question, "answer": ask()}
            self._folder.append(
                _NAME, [json.dumps({"format_version": JOURNAL_FORMAT_VERSION} | entry)]
            )
            return entry["answer"]
        entry = self._earlier.popleft()
        if entry["question"] != question:
            raise SparringError("the run cannot resume: the optimiser chose otherwise this time")
        return entry["answer"]
