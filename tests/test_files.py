"""Atomic writes, locks, and rows of JSON."""

import errno
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparring.errors import SparringError, UsageError
from sparring.files import BadRow, json_rows, locked, replacing, write_whole

A, B = {"a": "é"}, {"b": [1]}


@pytest.fixture
def rows(tmp_path):
    def rows(content, name="rows", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(json_rows(tmp_path / name, name, **options))

    return rows


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ('{"a": "é"}\n{"b": [1]}', [1, 2]),
        ('\ufeff\r\n{"a": "é"},\r\n\r\n\ufeff{"b": [1]}\r\n', [2, 4]),
        ('{"a": "é"}{"b": [1]}', [1, 1]),
        (json.dumps([A, B]), [1, 1]),
        ("\n" + json.dumps([A, B], indent=1), [3, 6]),
        (json.dumps(A, indent=1) + "\n" + json.dumps(B, indent=1), [1, 4]),
    ],
)
def test_rows_come_with_their_lines(rows, content, lines):
    expected = list(zip(lines, [A, B], strict=True))
    assert rows(content) == rows(gzip.compress(content.encode()), "rows.gz") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1\n{"a": 1}\n', "rows, line 1: not valid JSON"),
        ('{"a": 1}\n\n{"a": 1\n', "rows, line 3: not valid JSON"),
        ('[\n{"a": 1}\n{"a": 1}\n]', "rows, line 3: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"a": 1}\n{"a": "é"}'.encode("cp1252"), "line 2: not UTF-8"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_refused_with_its_line(rows, content, message):
    with pytest.raises(UsageError, match=message):
        rows(content)


def test_a_broken_line_can_be_kept_or_left_out(rows):
    (_, bad), good = rows('{"a": \n{"b": [1]}\n', keep_bad=True)
    assert isinstance(bad, BadRow) and good == (2, B)
    assert rows('{"b": [1]}\n{"a": "é'.encode()[:-1], unfinished=True) == [(1, B)]
    assert rows("") == rows("[]") == []
    with pytest.raises(UsageError, match="over the limit"):
        rows("{}\n{}\n", max_bytes=4)


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    write_whole(tmp_path / "pack" / "old", "1")
    with (
        pytest.raises(SparringError, match="pack: No space left"),
        replacing(tmp_path / "pack") as new,
    ):
        write_whole(new / "new", "2")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name for path in tmp_path.rglob("*")} == {"pack", "old"}
    with replacing(tmp_path / "pack") as new:
        write_whole(new / "new", b"2")
    assert {path.name for path in tmp_path.rglob("*")} == {"pack", "new"}


def test_a_lock_refuses_or_waits_and_leaves_nothing(tmp_path):
    count = tmp_path / "count"
    with locked(count), pytest.raises(UsageError, match="busy"), locked(count, "busy"):
        pass

    def add_one(_):
        with locked(count):
            write_whole(count, str(int(count.read_text()) + 1))

    write_whole(count, "0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(20)))
    assert count.read_text() == "20" and list(tmp_path.iterdir()) == [count]
