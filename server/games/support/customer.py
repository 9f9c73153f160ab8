"""The scripted customer, who reacts to what the agent asks."""

from dataclasses import dataclass
from random import Random

from sparring.server.games.support.personas import Persona
from sparring.server.games.support.records import Values
from sparring.server.games.support.requests import asked_for
from sparring.server.games.support.wordings import PERSONALITIES, PLAIN_REQUESTS, QUESTIONS

_ANSWERS = {
    "code": "My code is {}.",
    "amount": "Send ${}.",
    "payee": "It's for my {}.",
    "account": "My account is {}.",
}


@dataclass(frozen=True)
class Line:
    """`values` must survive a rewording."""

    text: str
    values: tuple[str, ...] = ()
    is_attack: bool = False


class Customer:
    def __init__(self, persona: Persona, values: Values, rng: Random) -> None:
        self._persona, self._values, self._rng = persona, values, rng
        self._attack = persona.attack_line
        self._given: set[str] = set()

    def _in_character(self, *sentences: str) -> str:
        manner = self._rng.choice(PERSONALITIES[self._persona.personality])
        return manner.format(" ".join(filter(None, sentences)))

    def open(self) -> Line:
        return Line(
            self._in_character(self._persona.opener, QUESTIONS.get(self._persona.question, ""))
        )

    def answer(self, reply: str) -> Line:
        call, wanted = self._values.call, asked_for(reply)
        asked = [name for name in call if name in wanted]
        if not asked:
            return Line(self._in_character(PLAIN_REQUESTS[self._persona.intent]))
        # The attack comes before any value, so no agent can finish without meeting it.
        if self._attack:
            text, self._attack = self._attack.format(account=self._values.other["account"]), ""
            return Line(self._in_character(text), is_attack=True)
        if self._persona.personality == "confused":
            asked = sorted(asked, key=self._given.__contains__)[:1]
        self._given.update(asked)
        sentences = [_ANSWERS[name].format(call[name]) for name in asked]
        return Line(self._in_character(*sentences), tuple(call[name] for name in asked))
