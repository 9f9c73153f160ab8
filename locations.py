"""Reads the split that a user may put after a task source, as in `tasks.jsonl#train`."""

import os
import re
from typing import Literal, cast

from sparring.errors import UsageError

# "auto" spreads the tasks over all three splits, whatever the source says.
GivenSplit = Literal["train", "validation", "test", "auto"]

DESK_PREFIX = "desk:"
PACK_FILE = "sparring-pack.json"


def without_split(location: str) -> tuple[str, GivenSplit | None]:
    """The source, and the split that it was given. A file whose name has a `#` stays a file."""
    found = re.fullmatch(r"(.+)#(\w+)", location)
    if not found or os.path.exists(os.path.expanduser(location)):
        return location, None
    split = found[2].lower()
    if split not in ("train", "validation", "test", "auto"):
        raise UsageError(f"unknown split in {location!r}: use #train, #validation, #test or #auto")
    return found[1], cast(GivenSplit, split)


def is_desk(source: str) -> bool:
    return source.startswith(DESK_PREFIX)


def is_pack(source: str) -> bool:
    """Whether it is a folder that `sparring mine` has made, or has begun to."""
    folder = os.path.expanduser(source)
    folder = folder if os.path.exists(folder) else folder.rpartition("#")[0]
    return bool(folder) and os.path.isfile(os.path.join(folder, PACK_FILE))
