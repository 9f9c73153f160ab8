"""Folders and files of tasks as people have them."""

import json

import pytest

from sparring.errors import UsageError
from sparring.server.functions.sources.drafts import Skipped, read_source
from sparring.server.games.support.openers import read_openers

DOUBLE = "def double(x: int): return x * 2\n"
ROW = {"task_id": "a", "entry_point": "double", "code": DOUBLE}


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
            (tmp_path / name).write_text(text)
        return tmp_path

    return folder


def ids(items):
    return [item.task_id for item in items if not isinstance(item, Skipped)]


def test_only_a_projects_own_files_are_read(folder):
    foreign = ["venv/lib/site-packages/pip/a.py", "py311/bin/tool.py", "build/lib/a.py", "old.py"]
    foreign += ["node_modules/a.py", "a.egg-info/a.py", "out/a.py", "src/gen_a.py", ".tox/a.py"]
    own = ["src/a.py", "src/build/a.py", "src/gen_kept.py"]
    rules = {".gitignore": "out/\n/old.py\ngen_*", "src/.gitignore": "!gen_kept.py"}
    marks = dict.fromkeys(["py311/pyvenv.cfg", "src/build/__init__.py", ".git/HEAD"], "")
    root = folder(dict.fromkeys(foreign + own, DOUBLE) | rules | marks)
    assert ids(read_source(str(root))) == [f"{name[:-3]}/double" for name in own]
    assert len(read_source(str(root / "src"))) == 3
    assert ids(read_source(str(root / "out"))) == ["a/double"]


def test_a_folder_gives_its_rows_and_names_what_it_cannot_read(folder):
    files = {"a.py": DOUBLE, "two.py": 'print "hello"', "package.json": '{"name": "x"}'}
    files |= {"x.jsonl": [ROW], "y.ndjson": [ROW | {"task_id": "b"}], "chat.jsonl": [{"text": 1}]}
    items = read_source(str(root := folder(files)))
    assert ids(items) == ["a/double", "a", "b"]
    skipped = {item.task_id: item.reason for item in items if isinstance(item, Skipped)}
    assert list(skipped) == ["chat.jsonl", "two.py"] and "line 1: not valid" in skipped["two.py"]
    assert str(root) not in repr(skipped) and ids(read_source(str(root / "y.ndjson"))) == ["b"]


def test_keys_are_read_in_any_case_and_a_misspelt_one_is_named(folder, cli):
    rows = [ROW | {"Split": "Test", "Inputs ": [[41]]}, ROW | {"task_id": "b", "input": [[1]]}]
    path = folder({"x.jsonl": [*rows, ROW | {"task_id": "c", "author": "me"}]}) / "x.jsonl"
    first = read_source(str(path))[0]
    assert (first.split, first.inputs) == ("test", ((41,),))
    assert json.loads(cli("tasks", path, "--json")[1])["warnings"] == [
        "In x.jsonl, line 2, the key 'input' is not read: is it 'inputs'?"
    ]
    folder({"x.jsonl": [ROW | {"split": "train", "Split": "test"}]})
    with pytest.raises(UsageError, match="line 1: it has the key 'split' twice"):
        read_source(str(path))


def test_one_config_of_a_dataset_is_read_and_named(hub, cli):
    def rows(*names):
        return "\n".join(json.dumps(ROW | {"task_id": name}) for name in names).encode()

    hub.revisions["main"] = {"full/test.jsonl": rows("a", "b"), "sanitized/test.jsonl": rows("b")}
    found = json.loads(cli("tasks", "hf://datasets/team/tasks", "--json")[1])
    assert (found["usable"], found["skipped"]) == (2, [])
    assert "full/ is read" in found["warnings"][0]
    chosen = json.loads(cli("tasks", found["warnings"][0].split()[-1], "--json")[1])
    assert (chosen["usable"], chosen["warnings"]) == (1, [])


def openers(folder, files):
    root = folder(files)
    found, skipped = read_openers([str(root / name) for name in files])
    return {one.opener: one.intent for one in found.values()}, [one.task_id for one in skipped]


@pytest.mark.parametrize(
    "text",
    [
        "Calls of May\n\n,\ntext,category\nLost it,block_card\n",
        "Calls, all of them;\ntext;category\nLost it;block_card\ntext;category\n",
        "text,intent\nLost it,block_card\n",
        "id,Text,Label\n1,Lost it,lost_or_stolen_card\n",
        "text,label,label_text\nLost it,41,lost_or_stolen_card\n",
        "text,category,intent\nLost it,,block_card\n",
    ],
)
def test_a_csv_is_read_under_any_usual_header(folder, text):
    assert openers(folder, {"calls.csv": text}) == ({"Lost it": "block_card"}, [])


def test_two_csv_files_of_one_name_are_both_read(folder):
    files = {f"{name}/calls.csv": f"text,intent\nPay {name},transfer" for name in "ab"}
    assert list(openers(folder, files)[0]) == ["Pay a", "Pay b"]


def test_a_row_with_no_label_or_two_is_skipped_by_its_line(folder):
    text = "text,category,intent\nA,,transfer\nB,,\nC,,transfer\nc!,,block_card\n"
    assert openers(folder, {"x.csv": text}) == (
        {"A": "transfer"},
        [f"line {line} of x.csv" for line in (3, 4, 5)],
    )
    with pytest.raises(UsageError, match="line 2: two columns are named text"):
        openers(folder, {"x.csv": "Title\ntext,category,Text\nA,transfer,B"})


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (['"Lost" my card', "B"], ['"Lost" my card', "B"]),
        (['"""Lost"" my card"', '"B\nC"'], ['"Lost" my card', "B C"]),
        (['"Lost it', 'I said so"'], ['"Lost it', 'I said so"']),
    ],
)
def test_a_tsv_cell_may_hold_quotes(folder, cells, texts):
    text = "text\tintent\n" + "".join(f"{cell}\ttransfer\n" for cell in cells)
    assert list(openers(folder, {"x.tsv": text})[0]) == texts


def test_no_terminal_code_from_a_file_is_printed(folder, cli):
    root = folder({"x.csv": "a\x1b[2J,b\n", "x.jsonl": [ROW | {"task_id": "\x1b]0;a\x07"}] * 2})
    for name in ("x.csv", "x.jsonl", ""):
        _, out, err = cli("tasks", root / name)
        assert out + err and "\x1b" not in out + err
