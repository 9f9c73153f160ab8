"""The real `huggingface_hub` client, against a Hub on loopback."""

import io
import json

import httpx
import pyarrow
import pyarrow.parquet
import pytest

from sparring import Action, Space, UsageError
from sparring.server.games.registry import load_bank, load_games
from sparring.server.http import refresh


def row(name, factor=3, **fields):
    code = f"def {name}(x: int):\n    return x * {factor} + 1"
    return {"task_id": name, "entry_point": name, "code": code, **fields}


def jsonl(*rows):
    return "".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows).encode()


def parquet(*rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), file)
    return file.getvalue()


@pytest.fixture
def served(hub, sandbox, serving, monkeypatch):
    monkeypatch.setattr(refresh, "MIN_INTERVAL_SECONDS", 0)
    hub.revisions["main"] = {"tasks.jsonl": jsonl(row("one"), row("two", 4))}
    with serving(load_games([hub.source], sandbox)) as url:
        yield Space(url)


def listed(space, game="sleuth"):
    return [task.task_id for task in space.catalog(game)]


def test_every_form_and_format_is_read(hub, sandbox):
    mbpp = {"task_id": 7, "code": "def g(n): return n * 9", "test_list": ["assert g(2) == 18"]}
    humaneval = {"task_id": "H/0", "entry_point": "h", "prompt": "def h(n: int):\n"}
    hub.revisions["main"] = {
        "README.md": b"# Tasks",
        "dataset_infos.json": b"{}",
        "own.jsonl": b"\xef\xbb\xbf" + jsonl(row("one")).replace(b"\n", b"\r\n\r\n"),
        "more/humaneval.json": json.dumps(
            [humaneval | {"canonical_solution": "    return n - 5"}]
        ).encode(),
        "data/test-00000-of-00001.parquet": parquet(mbpp),
        "data/train-00000-of-00001.parquet": parquet(row("two", 4, inputs="[[5]]")),
    }
    bank = load_bank([hub.source], sandbox)
    assert (set(bank.listings), bank.skipped) == ({"one", "H/0", "7", "two"}, [])
    assert (bank.listings["7"].split, bank.listings["two"].split) == ("test", "train")
    assert bank.listings["one"].source == hub.source
    assert list(load_bank([f"{hub.source}/more"], sandbox).listings) == ["H/0"]


def test_a_bad_row_is_skipped_with_its_reason(hub, sandbox):
    rows = [row("one"), '{"task_id": "cut', {"task_id": "bare"}, row("one", 5), row("flat", 0), "7"]
    hub.revisions["main"] = {"tasks.jsonl": jsonl(*rows, row("two", 4))}
    bank = load_bank([hub.source], sandbox)
    assert list(bank.listings) == ["one", "two"]
    causes = [
        "not valid JSON",
        "missing field",
        "already used on line 1",
        "constant",
        "JSON object",
    ]
    assert all(cause in item.reason for cause, item in zip(causes, bank.skipped, strict=True))
    assert bank.skipped[0].task_id == "line 2 of tasks.jsonl"


def test_a_private_dataset_needs_its_token_and_a_revision_is_honoured(hub, sandbox, monkeypatch):
    hub.revisions = {"main": {"a.jsonl": jsonl(row("new"))}, "v1": {"a.jsonl": jsonl(row("old"))}}
    hub.token = "hf_secret"
    with pytest.raises(UsageError, match="set HF_TOKEN"):
        load_bank([hub.source], sandbox)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert list(load_bank([f"{hub.source}@v1"], sandbox).listings) == ["old"]
    with pytest.raises(UsageError, match="no revision 'v2'"):
        load_bank([f"{hub.source}@v2"], sandbox)
    with pytest.raises(UsageError, match="use hf://datasets/OWNER/NAME"):
        load_bank(["hf://team/tasks"], sandbox)


def test_a_refresh_changes_the_catalogue_and_no_episode_in_play(hub, served):
    with served.env("sleuth") as changed, served.env("debug") as removed:
        options = changed.reset(task_id="one").observation.options
        removed.reset(task_id="two")
        hub.revisions["main"] = {"tasks.jsonl": jsonl(row("one", 5), row("three", 6), "oops")}
        report = served.refresh()
        assert (report.added, report.changed, report.removed) == (["three"], ["one"], ["two"])
        assert "line 3" in report.skipped[0].reason and not report.stale
        assert listed(served) == listed(served, "debug") == ["one", "three"]
        assert changed.step(Action(message="def f(a): return a * 3 + 1")).reward == 1
        assert removed.step(Action(message=row("two", 4)["code"])).reward == 1
        with pytest.raises(UsageError, match="has changed"):
            changed.reset(**options)
        changed.reset(task_id="one")
        assert changed.step(Action(message="def f(a): return a * 5 + 1")).reward == 1


def test_with_the_hub_down_the_tasks_stay_and_are_called_stale(hub, served, sandbox):
    hub.down = True
    assert "cannot reach the Hub" in served.refresh().stale[hub.source]
    assert listed(served) == ["one", "two"]
    restarted = load_bank([hub.source], sandbox)
    assert list(restarted.listings) == ["one", "two"] and restarted.stale
    with pytest.raises(UsageError, match="cannot reach the Hub"):
        load_bank([f"{hub.source}@never-fetched"], sandbox)
    hub.down = False
    assert not served.refresh().stale


def test_a_broken_file_keeps_its_tasks_and_hides_its_path(load, tmp_path):
    bank = load("mine.jsonl", [row("one")])
    (tmp_path / "mine.jsonl").write_text("{")
    (reason,) = bank.refresh().stale.values()
    assert reason.startswith("mine.jsonl, line 1") and list(bank.listings) == ["one"]


def test_refreshes_are_rate_limited(served, monkeypatch):
    monkeypatch.setattr(refresh, "MIN_INTERVAL_SECONDS", 60)
    first, second = (httpx.post(f"{served.url}/tasks/refresh") for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 429)
    assert 0 < int(second.headers["retry-after"]) <= 60
