"""A run's logs as arrays for analysis."""

from collections.abc import Iterable
from typing import Any


def step_arrays(rows: list[dict[str, Any]], episodes: Iterable[dict[str, Any]]) -> dict[str, Any]:
    steps = [row for row in rows if row["stage"] in ("grpo", "tune")]
    played: dict[tuple[object, ...], list[dict[str, float]]] = {}
    for episode in episodes:
        role = episode.get("trained_role") or next(iter(steps), {}).get("role")
        key = episode["stage"], episode["step"], role
        played.setdefault(key, []).append(episode["metrics"])
    # A tuned prompt is judged on validation: the steps' own customers differ.
    judged = [row for row in rows if row["stage"] == "validation"] or steps
    ranked = [
        (row["mean_reward"], -row["step"]) for row in judged if row["mean_reward"] is not None
    ]
    kept = [row["step"] for row in judged if row.get("is_best")]
    return {
        "steps": [row["step"] for row in steps],
        "roles": [row["role"] for row in steps],
        **{f"{k}_rewards": [row[f"{k}_reward"] for row in steps] for k in ("mean", "min", "max")},
        "episode_metrics": [played.get((r["stage"], r["step"], r["role"]), []) for r in steps],
        "prompts": [row.get("prompt") for row in steps],
        "best_step": kept[-1] if kept else -max(ranked)[1] if ranked else None,
        "duration_seconds": rows[-1]["seconds"] if rows else 0.0,
    }
