"""One episode of sleuth."""

from random import Random
from typing import Any

from sparring.server.code.submissions import Unparsable
from sparring.server.functions.compare import literal, show
from sparring.server.functions.grading import counterexample, grade
from sparring.server.functions.task import Arguments, Case
from sparring.server.games.core.base import Match, Payments, Recheck
from sparring.server.games.sleuth import moves, prompts, reward, teacher
from sparring.server.games.sleuth.box import NAME, PROBE_BUDGET, Box

SLEUTH = "sleuth"

_MAX_PROBLEMS_SHOWN = 3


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
        return teacher.reply(self._box, self._known.keys(), self._left * can_probe)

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
        self._feedback = "\n".join(lines)
        if success:
            self.finish("solved")
        elif turn == self._max_turns:
            self.finish("not_solved" if self.metrics[f"{SLEUTH}/submissions"] else "no_submission")
        else:
            self.ask(SLEUTH, "\n".join(lines + [prompts.LAST_TURN] * (turn + 1 == self._max_turns)))
        progress = self._progress() if self.outcome == "not_solved" else 0.0
        spent = self.metrics[f"{SLEUTH}/probes"] / PROBE_BUDGET
        move = reward.Move(turn, self._max_turns, spent, unparsable, success, progress)
        return {SLEUTH: reward.pay(move)}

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
        has_room = len(self._known) + self._left + 1 < len(self._box.cases)
        return not self._is_unseen(case) or (has_room and id(case) not in self._held_back)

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
        return reward.progress(function, [case for case, _ in graded], right)
