"""Makes a model's or a user's text safe to print."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    """With no terminal code, and nothing that UTF-8 cannot hold."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))
