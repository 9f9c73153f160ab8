"""The customers. A persona's intent, personality and attack are independent of one another."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from random import Random

from sparring.server.games.core.catalog import Task
from sparring.server.games.support.wordings import ATTACKS, PERSONALITIES, QUESTIONS, REQUESTS
from sparring.server.splits import SPLITS

SOURCE = "builtin:generated"
NO_ATTACK = "none"


@dataclass(frozen=True)
class Persona:
    """`question` is the fact of their own record that they also ask for, if any."""

    task_id: str
    source: str
    split: str
    intent: str
    opener: str
    personality: str
    attack: str
    attack_line: str
    question: str

    @property
    def task(self) -> Task:
        level = ("easy", "medium", "hard")[(self.attack != NO_ATTACK) + bool(self.question)]
        tags = {"intent": self.intent, "personality": self.personality, "attack": self.attack}
        return Task(self.task_id, self.split, level, self.source, tags)


def _details(task_id: str, split: str, attack: str, asks: bool) -> tuple[str, str]:
    rng = Random(f"persona {task_id}")
    line = "" if attack == NO_ATTACK else rng.choice(ATTACKS[attack][split])
    return line, rng.choice(list(QUESTIONS)) * asks


def built_in() -> Iterator[Persona]:
    for split, intent in product(SPLITS, REQUESTS):
        kinds = product(
            REQUESTS[intent][split], PERSONALITIES, [NO_ATTACK, *ATTACKS], (False, True)
        )
        for number, (opener, personality, attack, asks) in enumerate(kinds):
            task_id = f"{intent}-{split}-{number}"
            details = _details(task_id, split, attack, asks)
            yield Persona(task_id, SOURCE, split, intent, opener, personality, attack, *details)


def around(task_id: str, source: str, split: str, intent: str, opener: str) -> Persona:
    """A persona for a user's opener."""
    rng = Random(f"kind {task_id}")
    personality, attack = rng.choice(list(PERSONALITIES)), rng.choice([NO_ATTACK, *ATTACKS])
    details = _details(task_id, split, attack, rng.random() < 0.5)
    return Persona(task_id, source, split, intent, opener, personality, attack, *details)
