"""`sparring checkout` and `sparring grade`: one repair task, for a solver that works elsewhere."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.cli.commands.mine import warn_if_unisolated
from sparring.errors import SparringError, UsageError
from sparring.files import writing
from sparring.locations import is_pack

if TYPE_CHECKING:
    from sparring.server.repos.problems import Problem

PackArgument = Annotated[str, Argument(metavar="PACK", help="What `sparring mine` made.")]
TaskArgument = Annotated[
    str, Argument(metavar="TASK", help="The id in the catalogue, or in the pack's tasks.jsonl.")
]

_MAX_FAILURES_SHOWN = 20


@contextmanager
def _opened(source: str, task_id: str, runs_tests: bool) -> Iterator["Problem"]:
    from sparring.server.repos.pack import Pack
    from sparring.server.repos.problems import open_pack, problem_of
    from sparring.server.repos.running.runner import Pool

    if not is_pack(source):
        raise UsageError(f"{source} is not a pack: `sparring mine` makes one")
    with closing(Pool()) as pool:
        pack = open_pack(source, pool)
        problem_of(pack, task_id)
        # A commit's grader tries the real fix itself, if a patch fails.
        if runs_tests and isinstance(pack, Pack):
            pack.check()
        yield problem_of(pack, task_id)


def checkout(
    pack: PackArgument,
    task: TaskArgument,
    out: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to create.")],
    as_json: flags.Json = False,
) -> None:
    """Write a repair task's tree and its prompt."""
    from sparring.server.repos.checkouts import PROMPT_FILE, PYTHON_FILE, check_out, prompt_of

    folder = out.expanduser().resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{out} is not an empty folder: choose another")
    with _opened(pack, task, runs_tests=False) as problem, writing(out):
        check_out(problem, folder)
    if as_json:
        facts = {"task_id": problem.name, "folder": str(folder), "prompt": prompt_of(problem)}
        files = {"prompt_file": str(folder / PROMPT_FILE), "python": str(folder / PYTHON_FILE)}
        output.print_json(facts | files)
    else:
        output.say(prompt_of(problem))
        output.say(f"The tree is in {out}, and this prompt in {out / PROMPT_FILE}.", "bold")
    output.suggest("grade", pack, task, out, as_json=as_json)


def grade(
    pack: PackArgument,
    task: TaskArgument,
    work: Annotated[
        Path, Argument(metavar="DIR_OR_PATCH", help="A changed checkout, or a patch of one.")
    ],
    as_json: flags.Json = False,
) -> None:
    """Judge a folder or a patch by a repair task's hidden tests."""
    from sparring.server.repos.checkouts import changes_in
    from sparring.server.sandbox import SandboxFault

    warn_if_unisolated()
    with _opened(pack, task, runs_tests=True) as problem:
        changes = changes_in(problem, work.expanduser())
        try:
            verdict = problem.grade(changes)
            failures = (
                verdict.failures and verdict.failures | problem.every_failure(changes).failures
            )
        except SandboxFault as fault:
            raise SparringError(f"the patch could not be judged: {fault}") from None
    if as_json:
        output.print_json(
            {
                "task_id": problem.name,
                "success": verdict.passed,
                "failing": list(failures),
                "messages": {test: failure.message for test, failure in failures.items()},
                "problem": verdict.problem and f"The code {verdict.problem}",
                "changed": list(changes),
            }
        )
    elif verdict.passed:
        output.say("Fixed: every test passes.", "bold")
    else:
        rows = [[test, one.message.partition("\n")[0]] for test, one in failures.items()]
        if rows:
            output.print_table(["Failing test", "Error"], rows[:_MAX_FAILURES_SHOWN])
        why = (
            f"the code {verdict.problem}" if verdict.problem else f"{len(rows):,} of the tests fail"
        )
        output.say(f"Not fixed: {why}.", "bold")
    if not verdict.passed:
        raise Exit(1)
