"""A task's tree on the user's disk: for a person or an outside agent to work in."""

import shlex
from pathlib import Path

from sparring.errors import UsageError
from sparring.server.repos.patches import BadPatch, read_patch
from sparring.server.repos.problems import RULES, Problem
from sparring.server.repos.running.shell import import_roots, test_variables
from sparring.server.repos.trees import Changes, File, TooLarge, WorkingCopy, write_files

PROMPT_FILE, PYTHON_FILE = ".sparring/prompt.md", ".sparring/python"


def prompt_of(problem: Problem, python: str = PYTHON_FILE) -> str:
    return (
        f"{problem.statement}\n\n---\nMake this change in the repository that you are in. {RULES}\n"
        f"To run its tests: {python} -m pytest\n"
    )


def _python_script(problem: Problem) -> str:
    """It imports the checkout's own source, from wherever the checkout has been moved to."""
    interpreter = problem.pack.interpreter
    path = ":".join(f"$top/{root}" for root in import_roots(problem.files))
    settings = [shlex.quote(f"{n}={value}") for n, value in test_variables(interpreter).items()]
    command = ["exec env", *settings, f'PYTHONPATH="{path}"', shlex.quote(interpreter.executable)]
    return f'#!/bin/sh\ntop=$(cd "$(dirname "$0")/.." && pwd)\n{" ".join(command)} "$@"\n'


def check_out(problem: Problem, folder: Path) -> WorkingCopy:
    """Raises OSError."""
    copy = WorkingCopy(folder, problem.files)
    copy.create()
    own = {
        PROMPT_FILE: File(prompt_of(problem).encode(errors="replace")),
        PYTHON_FILE: File(_python_script(problem).encode(), is_executable=True),
    }
    write_files(own, folder)
    return copy


def changes_in(problem: Problem, path: Path) -> Changes:
    """Of a folder or a patch file. Raises UsageError."""
    try:
        if not path.is_dir():
            return read_patch(problem.files, path.read_bytes())
        if not any((path / root).exists() for root in problem.scope.roots):
            roots = " or ".join(problem.scope.roots)
            raise UsageError(f"{path} has no {roots}, so it is no checkout of this task")
        return WorkingCopy(path, problem.files).changes()
    except (BadPatch, TooLarge) as problem_with_it:
        raise UsageError(f"the patch in {path} {problem_with_it}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
