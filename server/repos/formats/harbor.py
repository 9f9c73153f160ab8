"""Tasks as Harbor's folders: an instruction, an image, a verifier and a solution for each."""

import json
import re
from pathlib import Path

from sparring.server.repos.checkouts import prompt_of
from sparring.server.repos.inside import left_out
from sparring.server.repos.mining.journal import progress
from sparring.server.repos.patches import as_patch
from sparring.server.repos.problems import AnyPack, Problem, problem_of
from sparring.server.repos.running.shell import import_roots, test_variables
from sparring.server.repos.trees import File, Files, write_files

MARK = "task.toml"

_VERIFIER = Path(__file__).parents[1] / "inside" / "harbor_verifier.py"
_AGENT_SECONDS, _VERIFIER_SECONDS = 1_800, 1_200
_DOCKERFILE = """\
FROM python:{version}-slim
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
COPY requirements.txt /tmp/requirements.txt
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt
WORKDIR /app
COPY repo/ /app/
RUN git init --quiet && git add --all --force && \\
    git -c user.name=Sparring -c user.email=sparring@example.invalid commit --quiet -m "The task"
ENV {variables}
"""
# Isolated, so that no file in /app takes part in starting Python.
_TEST_SCRIPT = """\
#!/bin/bash
exec python -I "$(dirname "$0")/verifier.py" "${APP_DIR:-/app}" "${LOGS_DIR:-/logs/verifier}"
"""
_SOLVE_SCRIPT = """\
#!/bin/bash
set -e
patch=$(cd "$(dirname "$0")" && pwd)/fix.patch
cd "${APP_DIR:-/app}"
git apply --whitespace=nowarn "$patch"
"""


def _settings(problem: Problem) -> str:
    task = problem.task
    facts = {"difficulty": task.difficulty, "category": "software-engineering"}
    facts |= {"task_id": problem.name, "origin": task.origin, "split": task.split}
    metadata = "".join(f"{n} = {json.dumps(v, ensure_ascii=False)}\n" for n, v in facts.items())
    return (
        f"[metadata]\n{metadata}\n[agent]\ntimeout_sec = {_AGENT_SECONDS}\n\n"
        f"[verifier]\ntimeout_sec = {_VERIFIER_SECONDS}\n"
    )


def _dockerfile(problem: Problem) -> str:
    interpreter = problem.pack.interpreter
    path = ":".join(f"/app/{root}".removesuffix("/.") for root in import_roots(problem.files))
    variables = test_variables(interpreter) | {"PYTHONPATH": path}
    quoted = (f"{n}={json.dumps(v, ensure_ascii=False)}" for n, v in variables.items())
    escaped = " ".join(quoted).replace("$", "\\$")
    return _DOCKERFILE.format(version=interpreter.version.split()[1], variables=escaped)


def _files(problem: Problem, requirements: list[str]) -> Files:
    interpreter, graded = problem.pack.interpreter, problem.unfixed_files
    hidden = {name: file for name, file in graded.items() if not problem.counts(name)}
    rules = {
        "source": sorted(graded.keys() - hidden.keys()),
        "roots": problem.scope.roots,
        "import_roots": import_roots(graded),
        "variables": dict(interpreter.variables),
        "pytest_args": [*interpreter.pytest_args, *(f"-pno:{name}" for name in left_out.PLUGINS)],
        "ignored_options": left_out.OPTIONS,
        "ignored_switches": left_out.SWITCHES,
        "tests": list(problem.tests),
    }
    texts = {
        "instruction.md": prompt_of(problem, "python"),
        MARK: _settings(problem),
        "environment/Dockerfile": _dockerfile(problem),
        "environment/requirements.txt": "".join(f"{line}\n" for line in requirements),
        "tests/test.sh": _TEST_SCRIPT,
        "tests/rules.json": json.dumps(rules),
        "tests/verifier.py": _VERIFIER.read_text(encoding="utf-8"),
        "solution/solve.sh": _SOLVE_SCRIPT,
        "solution/fix.patch": as_patch(problem.files, problem.fix),
    }
    return {
        **{n: File(text.encode(errors="replace"), n.endswith(".sh")) for n, text in texts.items()},
        **{f"environment/repo/{name}": file for name, file in problem.files.items()},
        **{f"tests/hidden/{name}": file for name, file in hidden.items()},
    }


def export_tasks(pack: AnyPack, folder: Path) -> None:
    """Raises OSError."""
    problems = [problem_of(pack, key) for key in pack.tasks]
    requirements = pack.interpreter.requirements({n for one in problems for n in one.own_modules})
    folder.mkdir()
    with progress("Exporting", len(problems)) as advance:
        while problems:
            problem = problems.pop()
            name = re.sub(r"[^\w.-]", "_", f"{pack.name}-{problem.task.id}", flags=re.ASCII)
            (folder / name).mkdir()
            write_files(_files(problem, requirements), folder / name)
            advance(1)
