import gzip
import json

import pytest

from sparring.errors import UsageError
from sparring.server.games.registry import load_bank

CLAMP = {
    "task_id": "clamp",
    "entry_point": "clamp",
    "code": "def clamp(x: int, lo: int, hi: int) -> int:\n    return max(lo, min(x, hi))",
    "inputs": [[5, 0, 3]],
}
MBPP_FORM = {
    "task_id": 7,
    "prompt": "Find the shared items.",
    "code": "def both(a, b):\n\treturn set(a) & set(b)\n"
    "def shared(a, b):\n\treturn tuple(both(a, b))",
    "test_imports": [],
    "test_list": [
        "assert set(shared((1, 2, 3, 4), (2, 3))) == set((2, 3))",
        "assert set(shared(tuple(range(5)), (4, 9, 1, 7))) == set((1, 4))",
    ],
}
HUMANEVAL_FORM = {
    "task_id": "Made/0",
    "entry_point": "halve",
    "prompt": "import math\n\ndef halve(n):\n"
    '    """Half, rounded up.\n    >>> halve(3)\n    2\n    """\n',
    "canonical_solution": "    return math.ceil(n / 2)\n",
    "test": "def check(candidate):\n    assert candidate(2 * 5) == 5\n"
    "    assert candidate(n=-4) == -2",
}
LINE = json.dumps(CLAMP)


def test_the_three_forms_can_share_a_file(load):
    bank = load("tasks.jsonl", [CLAMP, MBPP_FORM, HUMANEVAL_FORM])
    assert list(bank.listings) == ["clamp", "7", "Made/0"]
    shared, halve = bank.get("7")[0], bank.get("Made/0")[0]
    assert (shared.entry_point, shared.description) == ("shared", "Find the shared items.")
    assert ((0, 1, 2, 3, 4), (4, 9, 1, 7)) in shared.examples
    assert shared.agrees((1, 2), (2, 1))
    assert not halve.agrees((1, 2), (2, 1))
    assert halve.description == "Half, rounded up."
    assert sorted(halve.examples) == [(-4,), (3,), (10,)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.jsonl", f"\ufeff\r\n{LINE}\r\n\r\n"),
        ("array.json", json.dumps([CLAMP], indent=2)),
        ("one.json", json.dumps(CLAMP, indent=2)),
        ("lines.json", LINE),
        ("spaces.jsonl", LINE.replace('"clamp"', '" clamp "')),
        ("TASKS.JSONL", LINE),
        ("packed.jsonl.gz", gzip.compress(LINE.encode(), mtime=0)),
        ("extra.jsonl", json.dumps({**CLAMP, "split": None, "difficulty": "", "author": "x"})),
    ],
)
def test_a_file_gives_the_same_task_however_it_was_saved(load, name, content):
    assert (
        load(name, content).get("clamp")[0].hash == load("clean.jsonl", LINE).get("clamp")[0].hash
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", f"{LINE}\n\n{{oops}}\n", "a.jsonl, line 3: not valid JSON"),
        ("a.jsonl", f"{LINE[:-1]}\n{LINE}\n", "line 1: not valid JSON"),
        ("a.jsonl", f"{LINE}\n{LINE[:-1]}\n", "line 2: not valid JSON"),
        ("a.json", f'[\n{LINE},\n{{"task_id": 1}}\n]', "line 3: missing field 'entry_point'"),
        ("a.jsonl", f"{LINE}\n{LINE}", "line 2: task_id 'clamp' is already used on line 1"),
        ("a.jsonl", json.dumps({**CLAMP, "split": "dev"}), "line 1: bad field 'split'"),
        ("a.jsonl", json.dumps({**CLAMP, "inputs": [1, 2]}), "line 1: bad field 'inputs'"),
        ("a.jsonl", "\n3", "line 2: a task must be a JSON object"),
        ("a.jsonl", LINE.encode("utf-16"), "not UTF-8"),
        ("a.jsonl.gz", "plain", "cannot read"),
        ("a.jsonl", "", "holds no functions"),
        ("a.py", "x = 1\ndef f(:\n", "a.py, line 2: not valid Python"),
        ("a.csv", "a,b", "not a task file"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(load, name, content, message):
    with pytest.raises(UsageError, match=message):
        load(name, content)


def test_json_inputs_are_held_to_the_signature(load):
    code = "def clamp(pair: tuple[int, int]): return pair + (0,)"
    bank = load(
        "tasks.jsonl",
        [
            {**CLAMP, "code": code, "inputs": [[[1, 2]], [[3, 4]], [[5, 6]]]},
            {**CLAMP, "task_id": "text", "inputs": [["5", 0, 3]]},
            {**CLAMP, "task_id": "short", "inputs": [[5, 0]]},
        ],
    )
    assert bank.get("clamp")[1][0].expected == (1, 2, 0)
    text, short = bank.skipped
    assert "'5' is text, but its hint asks for a number (the row on line 2)" in text.reason
    assert "[5, 0] does not fit the signature" in short.reason


def test_a_python_file_gives_each_public_function_with_what_it_needs(load, tmp_path):
    marker = tmp_path / "ran"
    bank = load(
        "mine.py",
        f'''
import math, os
import not_installed
RATE = 3
open({str(marker)!r}, "w")

def _scale(x): return x * RATE

def scaled(x: int) -> int:
    """Triple it."""  # A comment.
    return _scale(x)

def root(x: float) -> float:
    return math.sqrt(abs(x))

if __name__ == "__main__":
    RATE = int(input())
''',
    )
    assert list(bank.listings) == ["scaled", "root"]
    assert bank.get("scaled")[0].code == (
        "RATE = 3\n\ndef _scale(x):\n    return x * RATE\n\n"
        "def scaled(x: int) -> int:\n    return _scale(x)"
    )
    assert not marker.exists()


def test_a_folder_names_tasks_by_file_and_skips_hidden_folders(sandbox, tmp_path):
    for name in ("a.py", "inner/b.py", ".venv/c.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def f(x: int): return x + 2")
    assert list(load_bank([str(tmp_path)], sandbox).listings) == ["a/f", "inner/b/f"]
