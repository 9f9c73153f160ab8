"""Migrate, as the server sees it: its options, its tasks and its players."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from typing import ClassVar

from pydantic import Field

from sparring.errors import UsageError
from sparring.server.functions.task import digest
from sparring.server.games.core.base import (
    Game,
    Match,
    Options,
    Player,
    TrainingHints,
    TrainingMode,
)
from sparring.server.games.core.catalog import Catalog, Task
from sparring.server.games.core.tools import Tool
from sparring.server.games.migrate import players, tasks
from sparring.server.games.migrate.moves import AUDITOR, LEAD, PROPOSE, TOOLS
from sparring.server.games.migrate.rules import MigrateMatch
from sparring.server.games.migrate.tasks import renamed
from sparring.server.sandbox import Sandbox

# A trained lead sometimes proposes an SDK of another domain, which the scripted one never does.
_CARELESS = {"options": {"careless_lead": True}}


class MigrateOptions(Options):
    max_turns: int = Field(7, ge=1, le=20, description="The moves that the lead may make")
    approved: bool = Field(False, description="Start the lead with an allowed SDK approved")
    careless_lead: bool | None = Field(
        None, description="Against an auditor, the lead opens with an SDK of any domain"
    )
    invented_names: bool | None = Field(
        None, description="Give the SDKs and their calls new names, except in test tasks"
    )


class MigrateGame(Game[MigrateOptions]):
    name = "migrate"
    description = "A lead and an auditor, each with half of the facts, replace a banned SDK."
    reply_tokens: ClassVar[Mapping[str, int]] = {LEAD: 176, AUDITOR: 24}
    default_role = LEAD
    rules_version = 3
    harmless_fields = frozenset({"task_id", "difficulty", "domain"})
    # Four moves are just enough: three proposals and a patch.
    training_modes: ClassVar[Mapping[TrainingMode, Mapping[str, object]]] = {
        "multi-turn": {"max_turns": 4},
        "one-step": {"max_turns": 1, "approved": True},
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "cpu": {
            "difficulty": "easy",
            "easy_reply_tokens": 112,
            "eval_episodes": 100,
            "sft_steps": 150,
        },
        "cpu/all": {"partner_sft_share": 1.5, "rounds": 1, **_CARELESS},
        # Its steps are short, and it takes hundreds to start reading the allow-list's domains.
        "cpu/auditor": {"sft_steps": 800, **_CARELESS},
        **dict.fromkeys(("cpu-grpo/auditor", "gpu/auditor", "gpu/all"), _CARELESS),
        # Reward teaches the patch. With 24 examples, real names would be learned by heart.
        "cpu-grpo/lead": {
            "mode": "one-step",
            "options": {"invented_names": True},
            "group_size": 10,
            "grpo_steps": 36,
            "min_reward_gap": 0.35,
            "eval_episodes": 64,
            "validations": 1,
            "validation_episodes": 16,
            "minutes": None,
        },
    }
    training = TrainingHints(report_tags=("domain",))
    options_type = MigrateOptions

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(tasks.all_tasks())

    def task_hash(self, task: Task) -> str:
        job = tasks.migration(task.task_id)
        sdks = [job.sdks[module][0] for module in job.candidates]
        return digest(job.old, sdks, job.allow_list, job.application)

    def start(self, task: Task, options: MigrateOptions) -> Match:
        if options.approved and options.role != LEAD:
            raise UsageError("the option 'approved' leaves nothing for an auditor to do")
        seed = f"{self.task_hash(task)} {options.seed}"
        job = tasks.migration(task.task_id)
        # A test task's SDKs are unseen already, and its scores must stay comparable.
        if options.invented_names and task.split != "test":
            job = renamed(job, Random(f"names {seed}"))
        match = MigrateMatch(job, self._sandbox, seed, options.max_turns, options.approved)
        if options.careless_lead and options.role == AUDITOR:
            match.play(f"{PROPOSE} {Random(f'careless {seed}').choice(job.candidates)}")
        return match

    def tools_for(self, role: str) -> Sequence[Tool]:
        return TOOLS[role]

    def players(self, role: str) -> Mapping[str, Player]:
        if role == LEAD:
            scripted, random, cheating = (
                players.scripted_lead,
                players.random_lead,
                players.LEAD_CHEATS,
            )
        else:
            scripted, random = players.scripted_auditor, players.random_auditor
            cheating = players.AUDITOR_CHEATS
        return {"scripted": Player(scripted), "random": Player(random), **cheating}
