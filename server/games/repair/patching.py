"""An episode in which the solver works from a statement: in a shell, or with the edit tools."""

from abc import abstractmethod
from collections.abc import Hashable
from random import Random
from typing import Any

from sparring.server.games.core.base import Recheck
from sparring.server.games.repair import moves, prompts, teaching
from sparring.server.games.repair.shells import Shells
from sparring.server.games.repair.turns import SOLVER, TurnsMatch
from sparring.server.games.repair.workspace import Workspace
from sparring.server.repos.failures import failed_tests, full_output
from sparring.server.repos.patches import as_patch
from sparring.server.repos.problems import HistoryProblem, Problem
from sparring.server.repos.running.runner import NOT_IMPORTED
from sparring.server.repos.suite import Verdict
from sparring.server.repos.tasks import MAX_SHOWN_TESTS
from sparring.server.repos.trees import Changes

_MAX_SHOWN_DIFF_CHARS = 100_000


def told_of(verdict: Verdict) -> str:
    """It has no text that the patch's own code chose, since that code can read the hidden tests."""
    if verdict.passed:
        return "Every test passes."
    if verdict.problem is None:
        return "Still wrong: some test fails."
    if verdict.problem.startswith(NOT_IMPORTED):
        return f"The code {NOT_IMPORTED} by the hidden tests."
    if verdict.problem.startswith("replaces"):
        return "The code replaces something that the tests rely on."
    return f"The code {verdict.problem:.300}."


class PatchMatch(TurnsMatch):
    """The verdict is that of the final patch, however it was made."""

    def __init__(self, problem: Problem, max_turns: int, instructions: str, **facts: Any) -> None:
        super().__init__(max_turns)
        self.problem = problem
        self._open_view(SOLVER, problem.pack.name, statement=problem.statement, **facts)
        self.ask(SOLVER, problem.statement, instructions)

    @property
    @abstractmethod
    def changes(self) -> Changes: ...

    @abstractmethod
    def moves_for(self, changes: Changes) -> list[str]:
        """The moves that make these changes from the start, and leave a turn to submit."""

    @abstractmethod
    def lesson(self) -> list[str]:
        """All of the teacher's moves but the last, which submits."""

    def _patch(self) -> str:
        return as_patch(self.problem.files, self.changes) if self.changes else ""

    def view(self, role: str) -> dict[str, Any]:
        view = super().view(role)
        return view and view | {"diff": self._patch()[:_MAX_SHOWN_DIFF_CHARS]}

    def _submit(self) -> None:
        verdict = self.problem.grade(self.changes)
        self.success[SOLVER], self._views[SOLVER]["feedback"] = verdict.passed, told_of(verdict)
        self.finish("fixed" if verdict.passed else "not_fixed")

    def finish(self, outcome: str) -> None:
        super().finish(outcome)
        self.artifacts["patch"] = self._patch()

    def recheck(self) -> Recheck | None:
        return Recheck(self.problem.every_failure(self.changes, is_thorough=True).reason)


class ShellMatch(PatchMatch):
    """`episode` is equal for the episodes that began with one reset."""

    def __init__(self, problem: Problem, max_turns: int, shells: Shells, episode: Hashable) -> None:
        instructions = prompts.SHELL_SOLVER.format(turns=max_turns)
        super().__init__(problem, max_turns, instructions, shell=True)
        self._shells, self._episode = shells, episode
        self._commands: tuple[str, ...] = ()
        self._changes: Changes = {}

    @property
    def changes(self) -> Changes:
        return self._changes

    def offers(self, role: str, tool: str) -> bool:
        return tool in ("bash", "submit")

    def _play(self, role: str, reply: str) -> None:
        if (command := moves.read_command(reply)) is None:
            self._submit()
            return
        result = self._shells.run(self.problem, (self._episode, self._commands), command)
        self._commands, self._changes = (*self._commands, command), result.changes
        if result.excess:
            self._views[SOLVER]["feedback"] = f"The patch {result.excess}."
            self.finish("not_fixed")
        else:
            self._go_on(SOLVER, result.output)

    def finish(self, outcome: str) -> None:
        super().finish(outcome)
        self._shells.release((self._episode, self._commands))

    def moves_for(self, changes: Changes) -> list[str]:
        return [moves.bash(command) for command in teaching.applying(self.problem.files, changes)]

    def lesson(self) -> list[str]:
        return list(map(moves.bash, teaching.commands(self.problem, self.max_turns - 1)))

    def teach(self, rng: Random) -> str:
        """If others' commands have changed the files, it first puts those back."""
        made, lesson = list(map(moves.bash, self._commands)), self.lesson()
        if made == lesson[: len(made)]:
            return [*lesson, moves.SUBMIT][len(made)]
        if self.changes == self.problem.fix:
            return moves.SUBMIT
        undone = "git checkout -q . && git clean -qfd"
        return moves.bash(
            "\n".join([undone, *teaching.applying(self.problem.files, self.problem.fix)])
        )


class EditMatch(PatchMatch):
    """The edit tools, on a task from history."""

    problem: HistoryProblem

    def __init__(self, problem: HistoryProblem, max_turns: int) -> None:
        super().__init__(problem, max_turns, prompts.HISTORY_SOLVER.format(turns=max_turns))
        grader = problem.grader
        self.workspace = Workspace(
            grader.starting_suite.repository, {}, grader.objection, problem.scope
        )

    @property
    def changes(self) -> Changes:
        files = self.problem.files
        written = self.workspace.repository.as_changes(self.workspace.edits)
        return {n: data for n, data in written.items() if n not in files or files[n].data != data}

    def view(self, role: str) -> dict[str, Any]:
        view = super().view(role)
        return view and view | {"page": self.workspace.page}

    def offers(self, role: str, tool: str) -> bool:
        return tool not in ("bash", moves.submit_fix.name)

    def _test(self) -> str:
        version, verdict = self.problem.grader.run_own_tests(self.changes)
        if verdict.problem:
            return f"The code {verdict.problem:.1500}."
        shown = list(verdict.failures.items())[:MAX_SHOWN_TESTS]
        repository = version.suite.repository
        outputs = {test: full_output(repository, version.edits, one) for test, one in shown}
        return failed_tests(outputs) or "The repository's present tests pass."

    def _play(self, role: str, reply: str) -> None:
        move = moves.read_move(reply)
        if move.kind == moves.SUBMIT:
            self._submit()
        else:
            self._go_on(
                SOLVER, self._test() if move.kind == moves.TEST else self.workspace.do(move)
            )

    def moves_for(self, changes: Changes) -> list[str]:
        return teaching.edits(self.workspace.repository, changes, self.max_turns - 1)

    def lesson(self) -> list[str]:
        edits = self.moves_for(self.problem.fix)
        return [*teaching.readings(self.problem)[: max(self.max_turns - 1 - len(edits), 0)], *edits]

    def teach(self, rng: Random) -> str:
        made = self.moves_made(SOLVER)
        return next(iter(self.lesson()[made:]), moves.SUBMIT)
