"""Keeps keys and passwords out of what is stored or printed."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

REDACTED = "[redacted]"

# Searched in a name's words. `max_tokens` and `stop_token_ids` are settings, not secrets.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|authori[sz]ation|authentication|cookie|bearer|api ?key"
    r"|\b(auth|jwt|pass|pat|pwd|sig|signature|headers?)\b|(keys?|token)( \d+| id)?$"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
# The forms of well-known providers' keys, which give a key away under any name.
_KEY_FORM = re.compile(
    r"\b(?:sk-|hf_|gsk_|xai-|nvapi-|pplx-|gh[pousr]_|github_pat_|AIza|eyJ)[\w.-]{16,}"
    r"|(?<=\bBearer )[\w.~+/=-]{8,}"
)
# Up to the last `@`, since people paste passwords that hold `/` or `@` without escaping them.
_USER_INFO = re.compile(r"(?<=://)[^\s/@:]*(?::(?!\d+/)\S*)?@")
_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]+)=([^&;#\s'\"]+)")
_MIN_INSIDE_WORDS = 8


def _is_secret_name(name: object) -> bool:
    return bool(_SECRET_NAME.search(_WORD_BREAK.sub(" ", str(name)).strip().lower()))


def _is_secret_parameter(name: str) -> bool:
    return name == "code" or _is_secret_name(name)  # Azure Functions calls its key `code`.


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif not isinstance(value, bool | None):
        yield str(value)


def _secrets_in_text(text: str) -> Iterator[str]:
    for user_info in _USER_INFO.findall(text):
        user, _, password = user_info.removesuffix("@").partition(":")
        yield unquote(password or user)
        yield b64encode(unquote(f"{user}:{password}").encode()).decode()  # As Basic auth sends it.
    yield from (
        unquote(value) for name, value in _PARAMETER.findall(text) if _is_secret_parameter(name)
    )
    yield from _KEY_FORM.findall(text)


def secrets_in(value: object) -> set[str]:
    """The credentials in a URL or in nested fields, to look for where they are echoed."""
    if isinstance(value, str):
        return set(_secrets_in_text(value))
    found = set[str]()
    if isinstance(value, Mapping):
        for name, item in value.items():
            found |= secrets_in(item) | set(_leaves(item) if _is_secret_name(name) else ())
    elif isinstance(value, list | tuple):
        found = found.union(*map(secrets_in, value))
    return found


def without(secrets: Iterable[str], text: str) -> str:
    """The text with each of these secrets masked, however it is escaped."""
    forms = {
        form
        for secret in filter(None, map(str.strip, secrets))
        for form in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1])
    }
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= _MIN_INSIDE_WORDS:
            text = text.replace(form, REDACTED)
        else:  # A placeholder key such as `x` must not garble every word.
            text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", REDACTED, text)
    return text


def _masked_parameter(found: re.Match[str]) -> str:
    return f"{found[1]}={REDACTED}" if _is_secret_parameter(found[1]) else found[0]


def redacted(text: str, secrets: Iterable[str] = ()) -> str:
    """A message or a URL with no credential in it.

    URLs lose their user and password. Masked are their secret parameters, anything in the form of
    a key, the values of this process's secret variables, and `secrets`.
    """
    variables = [
        value
        for name, value in os.environ.items()
        if len(value) >= _MIN_INSIDE_WORDS and re.search(r"_(KEY|TOKEN|SECRET|PASSWORD)$", name)
    ]
    text = without([*secrets, *variables], _USER_INFO.sub("", text))
    return _KEY_FORM.sub(REDACTED, _PARAMETER.sub(_masked_parameter, text))


def redacted_fields(value: Any) -> Any:
    """A copy of JSON data, with each credential masked at any depth."""
    if isinstance(value, Mapping):
        return {
            name: REDACTED
            if _is_secret_name(name) and any(_leaves(item))
            else redacted_fields(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(redacted_fields, value))
    if not isinstance(value, str):
        return value
    # A field may be JSON in a string, or JSON that the shell has broken.
    names = re.findall(r"([\w-]+)['\"]?\s*[:=]", value) if value.lstrip().startswith("{") else ()
    return REDACTED if any(map(_is_secret_name, names)) else redacted(value)
