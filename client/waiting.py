"""How long, and how, the client waits for a server that does not answer."""

import logging
from typing import Any, NoReturn

from tenacity import (
    RetryCallState,
    retry_if_exception_type,
    stop_before_delay,
    wait_exponential,
    wait_random,
)

from sparring.credentials import redacted
from sparring.errors import SparringError

DEFAULT_WAIT_SECONDS = 30.0
CANNOT_REACH = "cannot reach"

_log = logging.getLogger(__name__)


class Unreachable(SparringError):
    """The server did not answer in time."""


def retry_settings(url: str, seconds: float) -> dict[str, Any]:
    """Tenacity's settings for retrying a ConnectionError or a TimeoutError."""
    url = redacted(url)

    def announce(state: RetryCallState) -> None:
        if state.attempt_number == 3:
            _log.info("Waiting up to %.0f s for %s", seconds, url)

    def give_up(state: RetryCallState) -> NoReturn:
        cause = state.outcome.exception() if state.outcome else None
        reason = redacted(str(cause)) or "it timed out"
        raise Unreachable(f"{CANNOT_REACH} {url}: {reason}") from cause

    return {
        "retry": retry_if_exception_type((ConnectionError, TimeoutError)),
        # Clients that were refused together must not all come back together.
        "wait": wait_exponential(0.1, max=2) + wait_random(0, 0.1),
        "stop": stop_before_delay(seconds),
        "before_sleep": announce,
        "retry_error_callback": give_up,
    }
