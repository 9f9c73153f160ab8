"""Turns what the Hub's client raises into a message for the user."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from huggingface_hub import get_token
from huggingface_hub.errors import HFValidationError

from sparring.credentials import redacted
from sparring.errors import SparringError, UsageError


def _plain(error: Exception, repo: str, secrets: Iterable[str]) -> SparringError:
    if isinstance(error, SparringError):
        return error
    if isinstance(error, HFValidationError):
        return UsageError(f"{repo!r} is not a repository's name: {error}")
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return UsageError(
            f"the Hub refuses {repo} ({status}): check its name, and that HF_TOKEN is valid and "
            "has access"
        )
    if status == 402:
        return UsageError(
            f"the Hub wants a paid plan for {repo} (402): a free account cannot create a Docker "
            "Space. Upgrade the account, or run `sparring serve` on a machine of your own"
        )
    cause = f"it answers {status}" if status else type(error).__name__
    # The Hub may quote what it was sent.
    detail = redacted(getattr(error, "server_message", None) or "", secrets)
    return SparringError(
        f"the Hub failed for {repo} ({cause}{f': {detail:.200}' if detail else ''})"
    )


def check_repository_name(repo: str) -> None:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo):
        raise UsageError(f"{repo!r} is not a name on the Hub: use OWNER/NAME")


@contextmanager
def explained(
    repo: str, advice: str | None = None, needs_token: bool = False, secrets: Iterable[str] = ()
) -> Iterator[None]:
    if needs_token and not get_token():
        raise UsageError("the Hub needs a token that can write: set HF_TOKEN, or `hf auth login`")
    try:
        yield
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        plain = _plain(error, repo, secrets)
        raise type(plain)(". ".join(filter(None, [str(plain), advice]))) from None
