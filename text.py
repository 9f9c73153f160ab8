"""Makes a model's or a user's text safe to print, to store and to send."""

import re

MAX_REPLY_CHARS = 100_000

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    """With no terminal code, and nothing that UTF-8 cannot hold."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Half of a surrogate pair is valid in JSON, but not in UTF-8. It becomes a question mark."""
    return text.encode(errors="replace").decode()
