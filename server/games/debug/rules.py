"""One episode of debug, and its rewards."""

from collections.abc import Iterable
from random import Random
from typing import Any

from sparring.server.code.changes import InvalidBug
from sparring.server.code.submissions import Unparsable, edited_program, fenced, submitted_program
from sparring.server.functions.grading import Grade, counterexample, grade, passes_control
from sparring.server.functions.task import Case, Function
from sparring.server.games.core.base import Match, Payments, Recheck, Unscored
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.debug import prompts
from sparring.server.games.debug.bugs import Bug, judge_bug
from sparring.server.games.debug.places import Place
from sparring.server.games.debug.proposals import Brief, check_brief, check_reads_no_examples
from sparring.server.sandbox import Run, Sandbox

# Both costs are shares of the turn budget, so success earns at least 0.8.
SUCCESS = 1.0
PARTIAL_FIX = 0.2
EXTRA_TURNS = -0.1
UNPARSABLE = -0.1

PROPOSER, SOLVER = "proposer", "solver"
MAX_EXAMPLES = 3

# Examples after the first are shown only while they fit in this many characters.
_EXAMPLE_CHARS = 110


def _repaired_share(held_back: set[int], wrong_before: set[int], wrong_now: set[int]) -> float:
    """Never-shown inputs that were repaired, less all inputs that were broken, as a share."""
    repaired = len(held_back - wrong_now) - len(wrong_now - wrong_before)
    return max(repaired, 0) / len(held_back)


class DebugMatch(Match):
    """Begin it with `open_with_proposer` or `open_with_solver`."""

    def __init__(
        self,
        function: Function,
        cases: list[Case],
        sandbox: Sandbox,
        seed: int,
        max_turns: int,
        hide_body: bool = False,
    ) -> None:
        super().__init__()
        self._function, self._cases, self._sandbox = function, cases, sandbox
        self._seed, self._max_turns, self._hide_body = seed, max_turns, hide_body
        self._views: dict[str, dict[str, Any]] = {}
        self._progress = 0.0
        self._fixes: list[str] = []

    def _open_role(
        self, role: str, code: str, examples: list[prompts.Example], **facts: Any
    ) -> None:
        self._views[role] = {
            "entry_point": self._function.entry_point,
            "description": self._function.description,
            "code": code,
            "examples": examples,
            "feedback": "",
            **facts,
        }
        self.success[role] = False
        self.metrics |= {f"{role}/unparsable": 0, f"{role}/syntax_errors": 0}

    def open_with_proposer(
        self,
        family: str | None,
        teachers_bug: Bug,
        brief: Brief | None = None,
        place: Place | None = None,
    ) -> None:
        """`teachers_bug` is a valid bug of that family, which proves that the task can be won."""
        function, cases = self._function, self._cases
        if brief is None:
            right = [at for at in range(len(cases)) if at not in teachers_bug.exposing]
            brief = Brief(right[:MAX_EXAMPLES], teachers_bug.exposing[0], teachers_bug)
        self._family, self._brief, self._place = family, brief, place
        *kept, target = (
            prompts.example(function, cases[at], cases[at].expected)
            for at in (*brief.keep, brief.change)
        )
        self._open_role(
            PROPOSER,
            function.code,
            kept,
            must_change=target,
            bug_family=family,
            rules=prompts.PROPOSER,
        )
        lines = [prompts.for_proposer(function, kept, family, target)]
        if place:
            lines.append(place.hint)
            self._views[PROPOSER] |= place.view
        self.ask(PROPOSER, "\n".join(lines), prompts.PROPOSER)

    def open_with_solver(self, bug: Bug) -> None:
        self._bug = bug
        # Half of the inputs that expose the bug are never shown, so no table of examples can win.
        order = Random(f"held back {self._seed}").sample(bug.exposing, len(bug.exposing))
        self._held_back = set(order[len(order) // 2 :])
        self._shown: set[int] = set()
        examples = self._show(bug.exposing, bug.results)
        code, line, rules = bug.code, prompts.failing_line, prompts.SOLVER
        if self._hide_body:
            code = prompts.signature_of(code, self._function.entry_point)
            line, rules = prompts.expected_line, prompts.WRITER
        self._open_role(SOLVER, code, examples)
        lines = list(map(line, examples))
        self.ask(SOLVER, prompts.opening(self._function.description, code, lines), rules)

    def _show(self, wrong: Iterable[int], results: list[object]) -> list[prompts.Example]:
        """The shortest failing examples, new ones first."""
        examples = {
            at: prompts.example(self._function, self._cases[at], results[at])
            for at in wrong
            if at not in self._held_back
        }
        lengths = {at: len(prompts.failing_line(example)) for at, example in examples.items()}
        chosen: list[int] = []
        for at in sorted(examples, key=lambda at: (at in self._shown, lengths[at]))[:MAX_EXAMPLES]:
            if not chosen or sum(lengths[other] for other in [*chosen, at]) <= _EXAMPLE_CHARS:
                chosen.append(at)
        self._shown.update(chosen)
        return [examples[at] for at in chosen]

    def view(self, role: str) -> dict[str, Any]:
        return dict(self._views.get(role, {}))

    def teach(self, rng: Random) -> str:
        if self.role == PROPOSER and self._place:
            return self._place.teachers_reply()
        return fenced(self._function.code if self.role == SOLVER else self._brief.bug.code)

    def finish(self, outcome: str) -> None:
        super().finish(outcome)
        if SOLVER in self._views:  # Until now, the family would have been a hint.
            self.tags["bug_family"] = self._bug.family

    def respond(self, reply: str) -> Payments:
        role = str(self.role)
        turn, entry_point = self.moves_made(role), self._function.entry_point
        unparsable = False
        if role == PROPOSER and self._place:
            self.artifacts.pop("bug", None)  # It is the last reply's alone.
            if whole := self._place.expanded(reply):
                reply = self.artifacts["bug"] = whole
        try:
            program = (
                edited_program(reply, self._function.code, entry_point)
                if role == PROPOSER
                else submitted_program(reply, self._bug.code, entry_point, self._fixes)
            )
        except Unparsable as problem:
            unparsable = True
            self.count(f"{role}/unparsable")
            if problem.is_syntax_error:
                self.count(f"{role}/syntax_errors")
            self._try_again(role, prompts.expected_form(str(problem), entry_point))
        else:
            (self._judge_bug if role == PROPOSER else self._judge_fix)(program)
        success = self.success[role]
        progress = self._progress if self.role is None and not success else 0.0
        weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
        parts = move_parts(weights, turn, self._max_turns, success, unparsable)
        return {role: nonzero(parts | {"partial_fix": PARTIAL_FIX * progress})}

    def _try_again(self, role: str, feedback: str) -> None:
        self._views[role]["feedback"] = feedback
        if self.moves_made(role) < self._max_turns:
            self.ask(role, feedback)
        else:
            self.finish("not_fixed" if role == SOLVER else "no_bug")

    def _judge_bug(self, program: str) -> None:
        try:
            bug = judge_bug(self._function, self._cases, program, self._sandbox)
            if self._family not in (None, bug.family):
                raise InvalidBug(f"its family is {bug.family}, not {self._family}")
            check_reads_no_examples(self._function, program)
            check_brief(self._function, self._cases, self._brief, bug)
        except InvalidBug as problem:
            self._check_reference()
            self._views[PROPOSER]["feedback"] = f"The bug is not valid: {problem}."
            self.finish("invalid_bug")
        else:
            self._views[PROPOSER]["feedback"] = "The bug is valid."
            self.success[PROPOSER] = True
            self.metrics["exposed_share"] = len(bug.exposing) / len(self._cases)
            self.open_with_solver(bug)

    def _grade(self, program: str) -> Grade:
        """The bug is never judged twice: a second run of it might be luckier than the first."""
        function, bug = self._function, self._bug
        if program in (bug.code, bug.as_submitted):
            return Grade(Run(bug.results), bug.exposing, passed=False)
        return grade(function, self._cases, program, function.entry_point, self._sandbox)

    def _judge_fix(self, program: str) -> None:
        view = self._views[SOLVER]
        self._fixes.append(program)
        graded = self._grade(program)
        run, wrong = graded.run, graded.wrong
        if run.failure:
            self._check_reference()
            self._progress = 0.0
            self._try_again(SOLVER, f"The code {run.failure}.")
            return
        if graded.passed:
            self.success[SOLVER] = True
            view["feedback"] = "Every hidden input gives the right result."
            self.finish("fixed")
            return
        self._progress = _repaired_share(self._held_back, set(self._bug.exposing), set(wrong))
        examples = self._show(wrong, run.results)
        view["examples"] = [*view["examples"], *examples]
        self._try_again(SOLVER, prompts.still_wrong(examples))

    def _check_reference(self) -> None:
        if not passes_control(self._function, self._cases, self._sandbox):
            raise Unscored("the reference failed its control run")

    def recheck(self) -> Recheck | None:
        if not self._fixes:
            return None
        function = self._function
        return Recheck(
            counterexample(function, self._fixes[-1], function.entry_point, self._sandbox)
        )
