"""An episode on a planted bug: with a proposer, on one function, or with the edit tools."""

from functools import partial
from random import Random
from typing import Any

from sparring.server.code.changes import FAMILY_HINTS, InvalidBug
from sparring.server.code.submissions import fenced
from sparring.server.games.core.base import Recheck, TaskMismatch
from sparring.server.games.repair import moves, one_function, players, prompts
from sparring.server.games.repair.referee import Brief, Referee
from sparring.server.games.repair.turns import PROPOSER, SOLVER, TurnsMatch
from sparring.server.games.repair.workspace import Workspace
from sparring.server.repos.failures import brief_output, failed_tests, failing_line, full_output
from sparring.server.repos.grading import run_whole_suite
from sparring.server.repos.sources import Function
from sparring.server.repos.suite import Verdict
from sparring.server.repos.tasks import RepairTask


class RepairMatch(TurnsMatch):
    """Begin it with `open_with_proposer` or `open_with_solver`."""

    def __init__(self, referee: Referee, is_localised: bool, max_turns: int) -> None:
        super().__init__(max_turns, is_localised)
        self.referee, self._repository = referee, referee.repository
        self._moves: list[moves.Move] = []

    def open_with_proposer(self, brief: Brief) -> None:
        self.brief, (test, failure) = brief, brief.target
        facts, keep = one_function.facts_of(brief.function), brief.proof.passing
        line = failing_line(self._repository, {}, failure)
        output = f"{failure.error} at `{line}`" if line else failure.error
        self._open_view(
            PROPOSER,
            self.referee.pack.name,
            **facts,
            keep=keep,
            bug_family=brief.family,
            family=FAMILY_HINTS[brief.family],
        )
        self._views[PROPOSER]["failures"] = [{"test": test, "output": output}]
        target = f"{test.rpartition('::')[2]:.100}, with {output}"
        self.ask(
            PROPOSER, prompts.for_proposer(facts, keep, target, brief.family), prompts.PROPOSER
        )

    def open_with_solver(self, task: RepairTask) -> None:
        objection = partial(self.referee.grader.objection, task)
        self.task = task
        self.workspace = Workspace(
            self._repository, task.edits(self._repository), objection, self.referee.grader.scope
        )
        if not self.is_localised:
            self._open_view(SOLVER, self.referee.pack.name, statement=task.statement)
            output = self._show(Verdict(dict(task.shown)))
            self.ask(
                SOLVER,
                f"{task.statement}\n\n{output}".lstrip(),
                prompts.SOLVER.format(turns=self.max_turns),
            )
            return
        if (faulty := self.referee.faulty_function(task)) is None:
            raise TaskMismatch("bad option 'localised': this bug is not in one short function")
        self._faulty: Function = faulty
        facts = one_function.facts_of(faulty)
        self._open_view(SOLVER, self.referee.pack.name, **facts)
        output = self._show(Verdict(dict(task.shown)))
        self.ask(SOLVER, prompts.with_function(facts, [output]), prompts.LOCALISED_SOLVER)

    def _show(self, verdict: Verdict) -> str:
        """What the solver is told of a run of the shown tests."""
        render = brief_output if self.is_localised else full_output
        edits, failures = self.workspace.edits, verdict.failures
        outputs = {test: render(self._repository, edits, one) for test, one in failures.items()}
        self._views[SOLVER]["failures"] = [{"test": t, "output": o} for t, o in outputs.items()]
        if verdict.problem:
            return f"The code {verdict.problem:.1500}."
        text = next(iter(outputs.values()), "") if self.is_localised else failed_tests(outputs)
        return text or "The shown tests pass."

    def view(self, role: str) -> dict[str, Any]:
        view = super().view(role)
        if view and role == SOLVER and not self.is_localised:
            view |= {"page": self.workspace.page, "diff": self.workspace.diff()}
        return view

    def offers(self, role: str, tool: str) -> bool:
        return role == PROPOSER or (
            tool != "bash" and (tool == moves.submit_fix.name) == self.is_localised
        )

    def teach(self, rng: Random) -> str:
        if self.role == PROPOSER:
            return fenced(self.brief.code)
        if self.is_localised:
            original = self._repository.functions[self._faulty.name]
            return fenced(one_function.facts_of(original)["code"])
        turns_left = self.max_turns - self.moves_made(SOLVER)
        return players.next_move(self._repository, self.workspace, self._moves, turns_left)

    def secret_view(self, role: str) -> dict[str, Any]:
        """The bug's place and kind. A held-out task can be played again, so it never tells them."""
        if role != SOLVER or SOLVER not in self._views:
            return {}
        return {"bug_family": self.task.family, "functions": self.task.functions}

    def finish(self, outcome: str) -> None:
        super().finish(outcome)
        if SOLVER in self._views and self.task.split == "train":
            self.tags |= {"bug_family": self.task.family, "function": " ".join(self.task.functions)}

    def _play(self, role: str, reply: str) -> None:
        if role == PROPOSER:
            self._judge_bug(reply)
        else:
            (self._judge_function if self.is_localised else self._make_move)(reply)

    def _judge_bug(self, reply: str) -> None:
        program = one_function.program_in(reply, self.brief.function, is_a_bug=True)
        try:
            bug = self.referee.proposed_bug(self.brief, program)
            if self.is_localised and not self.referee.faulty_function(bug):
                raise InvalidBug("it changes more than the function's body")
        except InvalidBug as problem:
            self._views[PROPOSER]["feedback"] = f"The bug is not valid: {problem}."
            self.finish("invalid_bug")
        else:
            self._views[PROPOSER]["feedback"] = "The bug is valid."
            self.success[PROPOSER] = True
            self.open_with_solver(bug)

    def _is_fixed(self) -> bool:
        verdict = self.referee.verdict(self.task, self.workspace.edits)
        if verdict.passed:
            self.success[SOLVER] = True
            self._views[SOLVER] |= {"feedback": "Every test passes.", "failures": []}
            self.finish("fixed")
        return verdict.passed

    def _why_not(self) -> str:
        """It names no test, since the one that failed may be hidden."""
        problem = self.referee.verdict(self.task, self.workspace.edits).problem
        return f"The code {problem:.1500}." if problem else "Still wrong: some test fails."

    def _run_shown(self) -> Verdict:
        return self.referee.verdict(self.task, self.workspace.edits, only_shown=True)

    def _judge_function(self, reply: str) -> None:
        workspace, faulty = self.workspace, self._faulty
        source = self._repository.source(faulty.file, workspace.bug)
        text = one_function.file_with(source, faulty, one_function.program_in(reply, faulty))
        workspace.edits = workspace.checked(workspace.bug, faulty.file, text)
        if not self._is_fixed():
            output = self._show(shown := self._run_shown())
            self._go_on(SOLVER, self._why_not() if shown.passed else f"Still wrong:\n{output}")

    def _make_move(self, reply: str) -> None:
        move = moves.read_move(reply)
        self._moves.append(move)
        if move.kind == moves.TEST:
            self._go_on(SOLVER, self._show(self._run_shown()))
        elif move.kind != moves.SUBMIT:
            self._go_on(SOLVER, self.workspace.do(move))
        elif not self._is_fixed():
            self._views[SOLVER]["feedback"] = self._why_not()
            self.finish("not_fixed")

    def recheck(self) -> Recheck | None:
        if SOLVER not in self._views:
            return None
        verdict = run_whole_suite(
            self.referee.suite, self.referee.grader.counted(self.workspace.edits)
        )
        failing = [f"{test} fails in a run of the whole suite" for test in verdict.failures]
        return Recheck(failing[0] if failing else verdict.problem)
