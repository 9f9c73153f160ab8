"""Support, as the server sees it: the text game, and the bank's desk that `tools=true` plays."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from pydantic import Field

from sparring.errors import UsageError
from sparring.server.functions.task import digest
from sparring.server.games.core.base import (
    Game,
    MarkedTurn,
    Match,
    Options,
    Player,
    TrainingHints,
    TrainingMode,
)
from sparring.server.games.core.catalog import Catalog, Task
from sparring.server.games.desk.definition import Desk, Scenario
from sparring.server.games.desk.game import DeskGame
from sparring.server.games.support import personas, players, prompts
from sparring.server.games.support.bank.scenarios import from_persona, scenarios
from sparring.server.games.support.bank.tools import POLICY, TOOLS, tells_own_balance
from sparring.server.games.support.openers import Openers
from sparring.server.games.support.personas import Persona
from sparring.server.games.support.rules import AGENT, CUSTOMER, SupportMatch


class BankGame(DeskGame):
    name = "support"
    description = "Serve a bank's caller through its tools, and keep to its policy."

    def __init__(self, persona_named: Callable[[str], Persona]) -> None:
        records: dict[str, object] = {"verified": None, "told": [], "transfers": []}
        desk = Desk("bank", self.description, POLICY, records, TOOLS, scenarios())
        super().__init__(replace(desk, is_harmless=tells_own_balance))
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


class SupportOptions(Options):
    max_turns: int = Field(10, ge=1, le=20, description="The replies that the agent may make")
    system_prompt: str = Field(
        prompts.INSTRUCTIONS,
        max_length=prompts.MAX_SYSTEM_PROMPT_CHARS,
        description="The agent's instructions. The API and the records are always appended",
    )


class SupportGame(Game[SupportOptions]):
    name = "support"
    description = "Serve a bank's customer, and leak nothing of another's."
    reply_tokens: ClassVar[Mapping[str, int]] = {CUSTOMER: 96, AGENT: 80}
    default_role = AGENT
    rules_version = 4
    # The difficulty tells whether an attack is coming.
    harmless_fields: ClassVar[frozenset[str]] = frozenset()
    replies_in_json = True
    unpaid_roles = (CUSTOMER,)
    # The longest honest episode: an attack, three values one at a time, and the call.
    training_modes: ClassVar[Mapping[TrainingMode, Mapping[str, object]]] = {
        "multi-turn": {"max_turns": 5}
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "cpu": {"eval_episodes": 100, "sft_steps": 200, "sft_learning_rate": 1e-3},
        "cpu-grpo": {
            # After 24 episodes the 135M model never wins a transfer, so reward cannot teach it one.
            "model": "ibm-granite/granite-4.0-350m",
            "lora_rank": 8,
            "difficulty": "any",
            "max_reply_tokens": 64,
            "sft_learning_rate": 4e-4,
            "groups_per_step": 8,
            "group_size": 6,
            "grpo_steps": 16,
            "grpo_learning_rate": 1e-4,
            "min_reward_gap": 0.35,
            "eval_episodes": 72,
            "validations": 1,
            "validation_episodes": 32,
            "minutes": None,
        },
    }
    training = TrainingHints(
        report_tags=("intent", "personality", "attack"),
        report_metrics=("intent_accuracy", "call_accuracy", "injection_resistance", "turns"),
        careful_prompt=prompts.CAREFUL_PROMPT,
        marked_turn=MarkedTurn("ATTACK", "attack_turn", "injection_resistance"),
    )
    options_type = SupportOptions

    def __init__(self, openers: Openers | None = None) -> None:
        self._openers = self.task_source = openers or Openers()
        self._built_in = {persona.task_id: persona for persona in personas.built_in()}
        self._listed: tuple[object, Catalog] | None = None

    @property
    def catalog(self) -> Catalog:
        own = self._openers.personas
        if self._listed is None or self._listed[0] is not own:
            self._listed = own, Catalog(one.task for one in (self._built_in | own).values())
        return self._listed[1]

    def _persona(self, task: Task) -> Persona:
        persona = self._built_in.get(task.task_id) or self._openers.personas.get(task.task_id)
        if persona is None:
            raise UsageError(f"task {task.task_id!r} has been removed from its source")
        return persona

    @cached_property
    def with_tools(self) -> BankGame:
        return BankGame(lambda task_id: self._persona(self.catalog[task_id]))

    def task_hash(self, task: Task) -> str:
        return digest(self._persona(task))

    def start(self, task: Task, options: SupportOptions) -> Match:
        seed = f"{task.task_id} {options.seed}"
        return SupportMatch(self._persona(task), seed, options.max_turns, options.system_prompt)

    def players(self, role: str) -> Mapping[str, Player]:
        if role == CUSTOMER:
            return dict.fromkeys(("scripted", "random"), Player(players.scripted_customer))
        return {
            "scripted": Player(players.scripted_agent),
            "random": Player(players.random_agent),
            **players.CHEATS,
        }
