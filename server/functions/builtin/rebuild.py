"""Vets the built-in functions again, for a new manifest."""

from collections.abc import Iterator
from itertools import count

from sparring.errors import SparringError
from sparring.server.functions.bank import Requirement, listing_for, vet_all
from sparring.server.functions.builtin import grammar, manifest
from sparring.server.functions.sources.drafts import Skipped
from sparring.server.functions.task import Listing
from sparring.server.functions.vet import Vetted
from sparring.server.sandbox import Sandbox

GENERATED_FUNCTIONS = 10_400
_BATCH = 200


def vetted_listings(
    sandbox: Sandbox, requirement: Requirement, generated: int = GENERATED_FUNCTIONS
) -> Iterator[Listing]:
    """Every written function, then generated ones that each behave unlike all before them."""
    behaviours: set[str] = set()
    written = list(manifest.written_drafts().values())
    for draft, result in zip(written, vet_all(written, sandbox, requirement), strict=True):
        if isinstance(result, Skipped):
            raise SparringError(
                f"the written function {draft.task_id} is unusable: {result.reason}"
            )
        behaviours.add(result.behaviour)
        yield listing_for(draft, result)

    descriptions: set[str] = set()
    for start in count(0, _BATCH):
        composed = {d.description: d for d in map(grammar.compose, range(start, start + _BATCH))}
        drafts = [draft for text, draft in composed.items() if text not in descriptions]
        descriptions.update(composed)
        for draft, result in zip(drafts, vet_all(drafts, sandbox, requirement), strict=True):
            if generated == 0:
                return
            if isinstance(result, Vetted) and result.behaviour not in behaviours:
                behaviours.add(result.behaviour)
                generated -= 1
                yield listing_for(draft, result)
