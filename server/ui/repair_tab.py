"""Repair's controls: commands and edits for the whole repository, or one function's code."""

from operator import itemgetter
from typing import Any

from sparring.server.ui.layout import Control, Layout


def _has_one_function(view: dict[str, Any]) -> bool:
    return "code" in view


def _has_the_repository(view: dict[str, Any]) -> bool:
    return "code" not in view


def _blank_edit(view: dict[str, Any]) -> str:
    file = (view["page"] or {}).get("file", "FILE")
    return f"EDIT {file}\n<<<<<<< OLD\n\n=======\n\n>>>>>>> NEW"


LAYOUT = Layout(
    [
        Control("Your code", "Submit", start=itemgetter("code"), when=_has_one_function),
        Control(
            "Your command",
            "Run",
            hint="LIST [folder], SEARCH text, READ file [line], TEST or SUBMIT",
            when=_has_the_repository,
        ),
        Control(
            "Your edit",
            "Edit",
            start=_blank_edit,
            when=_has_the_repository,
            is_cleared=True,
        ),
    ],
    switches={"localised": "Show the solver which function is broken"},
)
