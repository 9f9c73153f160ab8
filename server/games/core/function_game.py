"""What the games that are played on the function bank share."""

from collections.abc import Iterable

from sparring.server.functions.bank import FunctionBank
from sparring.server.functions.task import Listing
from sparring.server.games.core.base import Game, OptionsT
from sparring.server.games.core.catalog import Catalog, Task


class FunctionGame(Game[OptionsT]):
    """Its catalogue follows the bank through each refresh."""

    def __init__(self, bank: FunctionBank) -> None:
        self._bank = self.task_source = bank
        self._listed: tuple[int, Catalog] | None = None

    def playable(self) -> Iterable[Listing]:
        return self._bank.listings.values()

    def tasks(self) -> Iterable[Task]:
        return (
            Task(one.task_id, one.split, one.difficulty, one.source, {"domain": one.domain})
            for one in self.playable()
        )

    @property
    def catalog(self) -> Catalog:
        revision = self._bank.revision
        if self._listed is None or self._listed[0] != revision:
            self._listed = revision, Catalog(self.tasks())
        return self._listed[1]

    def task_hash(self, task: Task) -> str:
        return self._bank.get(task.task_id)[0].hash
