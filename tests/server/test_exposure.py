import logging

import pytest

from sparring.errors import UsageError
from sparring.locations import PACK_FILE
from sparring.server.app import check_exposure
from sparring.server.sandbox import Sandbox


def test_without_isolation_only_loopback_is_served_unless_told(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sparring"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("sparring"), "handlers", [])
    with Sandbox(isolate=False) as sandbox:
        assert sandbox.protections == ["rlimits"]
        with pytest.raises(UsageError, match="--allow-unisolated"):
            check_exposure(sandbox, "0.0.0.0", allow_unisolated=False)
        check_exposure(sandbox, "127.0.0.1", allow_unisolated=False)
        check_exposure(sandbox, "0.0.0.0", allow_unisolated=True)
    assert caplog.text.count("rlimits alone") == 2


def test_a_pack_also_needs_landlock(sandbox, tmp_path, monkeypatch):
    (tmp_path / PACK_FILE).touch()
    monkeypatch.setattr("sparring.server.sandbox.jail.is_available", lambda: False)
    check_exposure(sandbox, "0.0.0.0", False, ["builtin"])
    with pytest.raises(UsageError, match="no Landlock"):
        check_exposure(sandbox, "0.0.0.0", False, [str(tmp_path)])
