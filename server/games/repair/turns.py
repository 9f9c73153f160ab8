"""What every kind of repair episode shares: its roles, its turns and their rewards."""

from abc import abstractmethod
from typing import Any

from sparring.server.code.submissions import Unparsable
from sparring.server.games.core.base import Match, Payments
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.repair import moves, prompts
from sparring.server.games.repair.workspace import Refused

PROPOSER, SOLVER = "proposer", "solver"
# For success, extra turns and an unparsable reply. The costs are shares of the turn budget.
WEIGHTS = 1.0, -0.1, -0.1


class TurnsMatch(Match):
    def __init__(self, max_turns: int, is_localised: bool = False) -> None:
        super().__init__()
        self.max_turns, self.is_localised = max_turns, is_localised
        self._views: dict[str, dict[str, Any]] = {}

    def _open_view(self, role: str, repository: str, **facts: Any) -> None:
        common = {"repository": repository, "localised": self.is_localised}
        self._views[role] = {**common, "feedback": "", "failures": [], **facts}
        self.success[role] = False
        self.metrics |= {f"{role}/unparsable": 0, f"{role}/syntax_errors": 0}

    def view(self, role: str) -> dict[str, Any]:
        return dict(self._views.get(role, {}))

    @abstractmethod
    def _play(self, role: str, reply: str) -> None:
        """Ends in `_go_on` or `finish`. Raises Refused or Unparsable."""

    def respond(self, reply: str) -> Payments:
        role, unparsable = str(self.role), False
        turn = self.moves_made(role)
        try:
            self._play(role, reply)
        except Refused as refusal:
            self.count("solver/refused")
            self._go_on(role, str(refusal))
        except Unparsable as problem:
            unparsable = True
            self.count(f"{role}/unparsable")
            if problem.is_syntax_error:
                self.count(f"{role}/syntax_errors")
            name = self._views[role].get("entry_point")
            self._go_on(role, prompts.expected_form(str(problem), name) if name else str(problem))
        parts = move_parts(WEIGHTS, turn, self.max_turns, self.success[role], unparsable)
        return {role: nonzero(parts)}

    def _go_on(self, role: str, feedback: str) -> None:
        turns_left = self.max_turns - self.moves_made(role)
        must_submit = role == SOLVER and not self.is_localised
        if must_submit and turns_left == 1:
            feedback += f"\nOne move is left: {moves.SUBMIT}."
        elif must_submit and not turns_left:
            feedback += f"\nThe moves ran out before {moves.SUBMIT}, so no edit was judged."
        self._views[role]["feedback"] = feedback
        if turns_left:
            self.ask(role, feedback)
        else:
            self.finish("not_fixed" if role == SOLVER else "no_bug")
