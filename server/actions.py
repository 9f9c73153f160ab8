"""Reads the move in an action, as other people's programs really send it."""

import json
from collections.abc import Callable
from typing import Any, Self

from pydantic import PrivateAttr, ValidationError, model_validator

from sparring.errors import UsageError
from sparring.messages import written
from sparring.models import Action
from sparring.server.games.session import Session


class ReceivedAction(Action):
    # verifiers sends a reply that happens to be JSON as the action itself, or as its message.
    # Such an action is kept whole, and `reply_in` decides if it is a move or a mistake.
    _unread: Any = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_what_is_no_action(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(given)
        except ValidationError:
            action = validate({"message": ""})
            action._unread = given
            return action


def reply_in(action: Action, session: Session | None) -> str:
    """Raises ValidationError for what is no action, unless a model may have written it."""
    if (unread := getattr(action, "_unread", None)) is not None:
        if not (
            session and (session.chats or session.chosen.blind or session.game.replies_in_json)
        ):
            Action.model_validate(unread)
        return _as_reply(unread, bool(session and session.chats))
    if action.tool_calls and session and not session.chats:
        raise UsageError("tool_calls need the reset option tools=true")
    return action.reply


def _as_reply(unread: Any, has_tools: bool) -> str:
    if has_tools and isinstance(unread.get("tool_calls"), list):  # A whole assistant message.
        return written(str(unread.get("content") or ""), unread["tool_calls"])
    if has_tools and unread.keys() >= {"name", "arguments"}:
        return written("", [unread])
    return json.dumps(unread["message"] if unread.keys() == {"message"} else unread)
