"""No credential is stored or printed, and nothing else is masked."""

import pytest

from sparring.credentials import REDACTED, redacted, redacted_fields, secrets_in

SECRET = "hunter2-hunter2"


@pytest.mark.parametrize(
    "fields",
    [
        *({name: SECRET} for name in ("api_key", "apiKey", "X-Api-Key", "token", "password")),
        *({name: SECRET} for name in ("aws_secret_access_key", "azure_ad_token", "Authorization")),
        {"extra_headers": {"X-Anything": SECRET}},
        {"fallbacks": [{"model": "m", "credentials": {"value": [SECRET]}}]},
        {"api_base": f"https://me:{SECRET}@host/v1"},
        {"api_base": f"https://host/v1?key={SECRET}"},
        {"note": f"Bearer {SECRET}"},
        {"user": f"sk-proj-{SECRET}"},
    ],
)
def test_a_secret_field_is_masked_at_any_depth(fields):
    masked = redacted_fields(fields)
    assert SECRET not in str(masked) and redacted_fields(masked) == masked
    assert SECRET not in redacted(f"refused: {fields}", secrets_in(fields))


def test_json_that_the_shell_broke_is_masked_whole():
    assert redacted_fields({"extra": f"{{api_key: {SECRET}}}"}) == {"extra": REDACTED}


def test_settings_are_kept():
    fields = {"max_tokens": 5, "stop_token_ids": [1], "reasoning": {"effort": "low"}, "top_k": 3}
    fields |= {"thinking_token_budget": 9, "add_bos_token": True, "stop": ["me@host"], "key": None}
    assert redacted_fields(fields) == fields


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://me:p@ss/w#rd@host:80/v1", "http://host:80/v1"),
        ("https://token@host/v1", "https://host/v1"),
        (
            "https://host/v1?api-version=1&api-key=abc",
            f"https://host/v1?api-version=1&api-key={REDACTED}",
        ),
        ("http://host:80/v1/@cf/model", "http://host:80/v1/@cf/model"),
    ],
)
def test_a_url_loses_its_credentials_alone(url, shown):
    assert redacted(url) == shown


def test_a_secret_variable_is_masked_and_a_short_key_garbles_no_word(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    assert (
        redacted(f"{SECRET} or x in a context", ["x"]) == f"{REDACTED} or {REDACTED} in a context"
    )
