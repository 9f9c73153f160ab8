"""The tokens that a client sends: the server's own, its answer key and the Hub's."""

import os
import re

from sparring.answer_key import HEADER, VARIABLE
from sparring.errors import UsageError


def checked_token(token: str | None) -> str | None:
    """An HTTP library would refuse a bad one with an error that quotes it."""
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError("a token must be printable ASCII, with no space")
    return token or None


def token_headers(
    token: str | None = None, hub_token: str | None = None, answer_key: str | None = None
) -> dict[str, str]:
    """Each is read from the environment if it is None.

    HF_TOKEN is never sent unasked, since the Space may be a stranger's.
    """
    from sparring.models import TOKEN_HEADER

    ours = checked_token(os.environ.get("SPARRING_TOKEN") if token is None else token)
    hubs = checked_token(os.environ.get("SPARRING_HF_TOKEN") if hub_token is None else hub_token)
    headers = {"authorization": f"Bearer {hubs or ours}"} if hubs or ours else {}
    if hubs and ours:
        headers[TOKEN_HEADER] = ours
    if key := checked_token(os.environ.get(VARIABLE) if answer_key is None else answer_key):
        headers[HEADER] = key
    return headers
