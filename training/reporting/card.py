"""An adapter's model card, drawn from its run folder."""

import json
from contextlib import suppress
from pathlib import Path

from huggingface_hub import ModelCardData

from sparring.errors import UsageError
from sparring.training.evaluation.compare import compare, in_points, mismatch
from sparring.training.reporting.markdown import rendered
from sparring.training.store.run_folder import RunFolder

_TEMPLATE = Path(__file__).with_name("card.md.jinja")


def model_card(folder: RunFolder, repo: str, roles: list[str]) -> str:
    settings = folder.settings()
    results = folder.evaluations() | folder.other_evaluations()
    gain = unlike = None
    if {"base", "final"} <= results.keys():
        unlike = mismatch(results["base"], results["final"])
        with suppress(UsageError):  # They are unlike, or have no scored pair.
            gain = in_points(compare(results["base"], results["final"]))
    is_on_hub = not Path(settings["model"]).exists() and settings["model"].count("/") == 1
    metadata = ModelCardData(
        base_model=settings["model"] if is_on_hub else None,
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["lora", "sparring", "trl"],
    )
    return rendered(
        _TEMPLATE,
        metadata=metadata.to_yaml(),
        repo=repo,
        roles=roles,
        settings=settings,
        model_literal=json.dumps(settings["model"]),
        data=Path(settings["data"]).name if "data" in settings else None,
        finished=folder.is_finished(),
        steps={stage: len(folder.metrics(stage)) for stage in ("sft", "grpo")},
        held_out=folder.metrics("held_out"),
        results=results,
        gain=gain,
        unlike=unlike,
        record=folder.record(),
    )
