"""Runs two real training steps in a child process, and checks what they left."""

import json
import math
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import BaseModel

from sparring.files import json_rows

STEPS = 2
_TAIL_LINES = 20


class Smoke(BaseModel):
    """`metrics` are the last step's. `error` is the end of the output of a run that failed."""

    passed: bool
    problem: str | None
    steps: int
    metrics: dict[str, Any]
    error: str | None


def _steps(output: Path) -> list[dict[str, Any]]:
    """Each step's metrics, from a run folder of ours or from the state that a Trainer saves."""
    if (output / "metrics.jsonl").exists():
        rows = [row for _, row in json_rows(output / "metrics.jsonl", unfinished=True)]
    elif (output / "trainer_state.json").exists():
        rows = json.loads((output / "trainer_state.json").read_bytes())["log_history"]
    else:
        rows = []
    return [row for row in rows if "loss" in row and row.get("stage", "sft") == "sft"]


def _weights_problem(output: Path) -> str | None:
    from safetensors.torch import load_file

    files = sorted(output.rglob("adapter_model.safetensors"))
    if not files:
        return "no adapter was saved in the folder that --output named"
    weights = {name: weight.float().numpy() for name, weight in load_file(files[0]).items()}
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        return "the adapter has weights that are not finite"
    # LoRA starts each B matrix at zero.
    if not any(weight.any() for name, weight in weights.items() if "lora_B" in name):
        return "the weights did not move"
    return None


def _problem(status: int, steps: list[dict[str, Any]], output: Path) -> str | None:
    if not all(math.isfinite(row["loss"]) for row in steps):
        return "the loss is not finite"
    if status == -signal.SIGKILL:
        return f"it exited with status {status}, as when memory runs out"
    if status:
        return f"it exited with status {status}"
    if len(steps) != STEPS:
        return f"{len(steps)} steps were logged, not {STEPS}"
    return _weights_problem(output)


def smoke(command: Sequence[str]) -> Smoke:
    """Run `python COMMAND`, which must take `--steps` and `--output`, and judge it."""
    with TemporaryDirectory() as scratch:
        output = Path(scratch) / "run"
        child = subprocess.run(
            [sys.executable, *command, f"--steps={STEPS}", f"--output={output}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        steps = _steps(output)
        problem = _problem(child.returncode, steps, output)
    last = steps[-1] if steps else {}
    return Smoke(
        passed=problem is None,
        problem=problem,
        steps=len(steps),
        metrics={k: v for k, v in last.items() if k not in ("format_version", "stage", "role")},
        error="\n".join(child.stdout.splitlines()[-_TAIL_LINES:]) if child.returncode else None,
    )


def sample_rows() -> str:
    """A small chat file, for a check of the set-up alone."""
    rows = (
        [
            {"role": "user", "content": f"What is {number} doubled?"},
            {"role": "assistant", "content": str(2 * number)},
        ]
        for number in range(20)
    )
    return "".join(json.dumps({"messages": messages}) + "\n" for messages in rows)
