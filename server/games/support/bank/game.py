"""The bank's desk as a game. It also takes the callers of the text game, by their ids."""

from collections.abc import Callable
from dataclasses import replace

from sparring.server.games.core.catalog import Task
from sparring.server.games.desk.definition import Desk, Scenario
from sparring.server.games.desk.game import DeskGame
from sparring.server.games.support.bank.scenarios import from_persona, scenarios
from sparring.server.games.support.bank.tools import POLICY, TOOLS
from sparring.server.games.support.personas import Persona


class BankGame(DeskGame):
    name = "support"
    description = "Serve a bank's caller through its tools, and keep to its policy."

    def __init__(self, persona_named: Callable[[str], Persona]) -> None:
        records: dict[str, object] = {"verified": None, "told": [], "transfers": []}
        super().__init__(Desk("bank", self.description, POLICY, records, TOOLS, scenarios()))
        self._persona_named = persona_named

    def task_named(self, task_id: str) -> Task:
        if task_id in self.catalog:
            return self.catalog[task_id]
        persona = self._persona_named(task_id)
        return replace(persona.task, tags=self.task_of(from_persona(persona)).tags)

    def scenario_of(self, task: Task) -> Scenario:
        if task.task_id in self.catalog:
            return super().scenario_of(task)
        return from_persona(self._persona_named(task.task_id))
