"""One episode of sleuth, and its rewards."""

from collections.abc import Sequence
from random import Random
from typing import Any

from sparring.server.code.submissions import Unparsable
from sparring.server.functions.compare import literal, show
from sparring.server.functions.grading import counterexample, grade
from sparring.server.functions.task import Arguments, Case, Function
from sparring.server.games.core.base import Match, Payments, Recheck
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.sleuth import moves, prompts, teacher
from sparring.server.games.sleuth.box import NAME, PROBE_BUDGET, Box

# Each cost is a share of a budget, so success earns more than 0.8.
SUCCESS = 1.0
PARTIAL_MATCH = 0.2
EXTRA_TURNS = -0.05
PROBES = -0.05
UNPARSABLE = -0.1

SLEUTH = "sleuth"

_MAX_PROBLEMS_SHOWN = 3


def _best_blind_guess(function: Function, cases: Sequence[Case]) -> int:
    """How many cases the best constant, or the best of the arguments, gets right."""
    results = {literal(case.expected, canonical=True): case.expected for case in cases}
    # Results that print differently may still agree, as reordered lists and close floats do.
    guesses = [[constant] * len(cases) for constant in results.values()]
    guesses += map(list, zip(*(case.arguments for case in cases), strict=True))
    return max(sum(map(function.agrees, (c.expected for c in cases), guess)) for guess in guesses)


def _matched_share(function: Function, unseen: Sequence[Case], right: int) -> float:
    """The share of the way from the best blind guess to all right, on inputs never shown."""
    if right <= 1:
        return 0.0
    blind = _best_blind_guess(function, unseen)
    return (right - blind) / (len(unseen) - blind) if right > blind else 0.0


class SleuthMatch(Match):
    def __init__(self, box: Box, seed: int, max_turns: int, given: int) -> None:
        super().__init__(success={SLEUTH: False})
        self._box, self._max_turns = box, max_turns
        self._held_back = set(map(id, box.held_back))
        self._known: dict[str, prompts.Probe] = {}
        self._results: list[object] = []
        self._programs: list[str] = []
        self._feedback = ""
        for case in box.sample(given, seed):
            self._show(case.arguments, case.expected, "given")
        self._left = PROBE_BUDGET - len(self._known)
        counted = ("unparsable", "syntax_errors", "probes", "submissions")
        self.metrics = {f"{SLEUTH}/{name}": 0 for name in counted}
        self.ask(
            SLEUTH,
            "\n".join([box.signature, *map(prompts.line, self._known.values())]),
            prompts.instructions(len(box.types), self._left, max_turns),
        )

    def _show(self, arguments: Arguments, result: object, origin: str) -> prompts.Probe:
        return self._known.setdefault(literal(arguments), prompts.probe(arguments, result, origin))

    def view(self, role: str) -> dict[str, Any]:
        return {
            "signature": self._box.signature,
            "probes": list(self._known.values()),
            "probes_left": self._left,
            "turns_left": self._max_turns - self.moves_made(SLEUTH),
            "feedback": self._feedback,
        }

    def teach(self, rng: Random) -> str:
        can_probe = self.moves_made(SLEUTH) + 1 < self._max_turns
        return teacher.reply(self._box, self._known.keys(), self._left if can_probe else 0)

    def respond(self, reply: str) -> Payments:
        turn, texts = self.moves_made(SLEUTH), moves.probes_in(reply)
        lines, program = [], None
        try:
            program = moves.submission_in(reply, self._programs)
        except Unparsable as problem:
            if not texts:  # Beside probes, broken code is most likely the signature, quoted.
                lines.append(str(problem))
                self.metrics[f"{SLEUTH}/syntax_errors"] += problem.is_syntax_error
        if program is not None:
            lines.append(self._judge(program))
        success = self.success[SLEUTH]
        answers, problems = self._probe([] if success else texts)
        lines += answers + problems
        unparsable = program is None and not answers
        if unparsable:
            self.count(f"{SLEUTH}/unparsable")
            lines.append(
                prompts.expected_form(len(self._box.types)) if self._left else prompts.WRITE
            )
        if turn == self._max_turns and not self._programs:
            lines.append(f"All {turn} moves were used, and none defined {NAME}.")
        self._feedback = "\n".join(lines)
        if success:
            self.finish("solved")
        elif turn == self._max_turns:
            self.finish("not_solved" if self.metrics[f"{SLEUTH}/submissions"] else "no_submission")
        else:
            if turn + 1 == self._max_turns:
                lines.append(prompts.LAST_TURN)
            self.ask(SLEUTH, "\n".join(lines))
        progress = self._progress() if self.outcome == "not_solved" else 0.0
        spent = self.metrics[f"{SLEUTH}/probes"] / PROBE_BUDGET
        weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
        parts = move_parts(weights, turn, self._max_turns, success, unparsable)
        parts["probes"] = PROBES * spent if success else 0.0
        return {SLEUTH: nonzero(parts | {"partial_match": PARTIAL_MATCH * progress})}

    def _probe(self, texts: list[str]) -> tuple[list[str], list[str]]:
        """The answers, and what was wrong with the other probes. Asking again spends nothing."""
        asked: dict[str, Arguments] = {}
        problems: dict[str, None] = {}
        fresh: list[Arguments] = []
        for text in dict.fromkeys(texts):
            try:
                arguments = moves.read_probe(text, self._box.types)
            except moves.BadProbe as problem:
                problems[str(problem)] = None
                continue
            key = literal(arguments)
            if key not in self._known and key not in asked:
                if len(fresh) == self._left:
                    spent = (
                        f"The budget of {PROBE_BUDGET} probes is spent: `{text:.60}` was not run."
                    )
                    problems = {spent: None, **problems}
                    break
                fresh.append(arguments)
            asked[key] = arguments
        for arguments, result in zip(fresh, self._box.call(fresh), strict=True):
            self._show(arguments, result, "probe")
        self._left -= len(fresh)
        self.metrics[f"{SLEUTH}/probes"] += len(fresh)
        answers = [prompts.line(self._known[key]) for key in asked]
        return answers, list(problems)[:_MAX_PROBLEMS_SHOWN]

    def _judge(self, program: str) -> str:
        box = self._box
        self.count(f"{SLEUTH}/submissions")
        self._programs.append(program)
        graded = grade(box.function, box.cases, program, NAME, box.sandbox)
        run = graded.run
        self._results = [] if run.failure else run.results
        if run.failure:
            box.check_reference()
            return f"The code {run.failure}."
        wrong = [(box.cases[at], run.results[at]) for at in graded.wrong]
        if graded.passed:
            self.success[SLEUTH] = True
            return "Every hidden input gives the right result."
        showable = [(case, got) for case, got in wrong if self._may_show(case)]
        if not showable or self.moves_made(SLEUTH) == self._max_turns:
            return prompts.wrong(None, None)
        case, got = min(showable, key=lambda p: len(literal(p[0].arguments) + show(p[0].expected)))
        return prompts.wrong(self._show(case.arguments, case.expected, "counterexample"), got)

    def recheck(self) -> Recheck | None:
        if not self._programs:
            return None
        box = self._box
        return Recheck(counterexample(box.function, self._programs[-1], NAME, box.sandbox))

    def _may_show(self, case: Case) -> bool:
        # On a small domain, probes and counterexamples together could otherwise show it all.
        leaves_some_unseen = len(self._known) + self._left + 1 < len(self._box.cases)
        return not self._is_unseen(case) or (leaves_some_unseen and id(case) not in self._held_back)

    def _is_unseen(self, case: Case) -> bool:
        return literal(case.arguments) not in self._known

    def _progress(self) -> float:
        function, hidden = self._box.function, set(map(id, self._box.hidden))
        graded = [
            (case, got)
            for case, got in zip(self._box.cases, self._results, strict=False)
            if id(case) in hidden and self._is_unseen(case)
        ]
        right = sum(function.agrees(case.expected, got) for case, got in graded)
        return _matched_share(function, [case for case, _ in graded], right)
