"""Folders and files of tasks as people have them."""

import json

import pytest

from sparring.errors import UsageError
from sparring.server.code import syntax
from sparring.server.functions import bank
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


def test_keys_are_read_in_any_case_and_a_harmless_misspelling_is_named(folder, cli):
    rows = [ROW | {"Split": "Test", "Inputs ": [[41]]}, ROW | {"task_id": "b", "dificulty": "easy"}]
    others = {"task_id": "c", "author": "me", "category": "validation", "spilt": None}
    path = folder({"x.jsonl": [*rows, ROW | others]}) / "x.jsonl"
    first = read_source(str(path))[0]
    assert (first.split, first.inputs) == ("test", ((41,),))
    assert json.loads(cli("tasks", path, "--json")[1])["warnings"] == [
        "In x.jsonl, line 2, the key 'dificulty' is not read: is it 'difficulty'?"
    ]
    folder({"x.jsonl": [ROW | {"split": "train", "Split": "test"}]})
    with pytest.raises(UsageError, match="line 1: it has the key 'split' twice"):
        read_source(str(path))


@pytest.mark.parametrize(
    ("fields", "meant"),
    [
        ({"spilt": "test"}, "split"),
        ({"spilt": "test", "split": None}, "split"),
        ({"data_split": "test"}, "split"),
        ({"subset": "dev"}, "split"),
        ({"input": [[1]]}, "inputs"),
        ({"any-order": True}, "any_order"),
        ({"rtol": 0.1}, "relative_tolerance"),
        ({"bgu": DOUBLE}, "bug"),
        ({"test_lst": ["assert double(1) == 2"]}, "test_list"),
    ],
)
def test_a_near_miss_of_a_key_that_decides_the_split_or_the_grading_is_an_error(
    folder, fields, meant
):
    root = folder({"x.jsonl": [ROW | fields]})
    with pytest.raises(UsageError, match=f"line 1: the key .* is not read: is it '{meant}'"):
        read_source(str(root / "x.jsonl"))
    (in_a_folder,) = read_source(str(root))
    assert f"is it '{meant}'" in in_a_folder.reason


@pytest.mark.parametrize(("name", "split"), [("val", "validation"), ("testing", "test")])
def test_a_file_named_for_a_held_out_split_is_kept_out_of_training(folder, name, split):
    assert read_source(str(folder({f"{name}.jsonl": [ROW]})))[0].split == split


def with_field(folder, line):
    code = f'def half(n: int):\n    """Halve it.\n\n    {line}\n    """\n    return n // 2\n'
    return str(folder({"x.py": code}) / "x.py")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (":precondtion: n > 1", "is it `:precondition:`"),
        (":precondition n > 1", "is it `:precondition:`"),
        (":atol: 0.1", "is it `:tolerance:`"),
        (":split: test", "cannot give a split"),
        (":spilt: test", "cannot give a split"),
    ],
)
def test_a_near_miss_of_a_docstrings_field_is_an_error(folder, line, cause):
    with pytest.raises(UsageError, match=f"line 1: in half's docstring, .*{cause}"):
        read_source(with_field(folder, line))


@pytest.mark.parametrize("line", [":param split: How.", ":returns: Half.", ":class:`int` is fine."])
def test_sphinx_fields_are_prose(folder, line):
    assert read_source(with_field(folder, line))[0].description == f"Halve it. {line}"


def test_reading_a_python_file_is_linear_in_its_functions(folder, monkeypatch):
    walked, walk = [], syntax.walk
    monkeypatch.setattr(syntax, "walk", lambda *given: walked.append(1) or walk(*given))
    monkeypatch.setattr(syntax, "names_set", lambda s, f=syntax.names_set: walked.append(1) or f(s))

    def work(count):
        walked.clear()
        code = (f"def f{n}(x: int): return x + {n}\nassert f{n}(0) == {n}\n" for n in range(count))
        assert len(read_source(str(folder({"x.py": "".join(code)}) / "x.py"))) == count
        return len(walked)

    assert work(60) <= 2 * work(30)


def test_a_long_check_shows_its_progress(folder, cli, monkeypatch):
    monkeypatch.setattr(bank, "_PROGRESS_SECONDS", 0)
    assert "Checked 1 of 1 functions" in cli("tasks", folder({"x.py": DOUBLE}) / "x.py")[2]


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


def tsv(*cells):
    return {"x.tsv": "text\tintent\n" + "".join(f"{cell}\ttransfer\n" for cell in cells)}


def test_a_tsv_cell_may_hold_quotes(folder):
    found = openers(folder, tsv('"""Lost"" my card"', '"B\nC"', 'I said "so"'))[0]
    assert list(found) == ['"Lost" my card', "B C", 'I said "so"']


@pytest.mark.parametrize("cells", [['"Lost" my card', "B"], ['"Lost it', 'I said so"']])
def test_a_stray_opening_quote_is_named_and_swallows_no_row(folder, cells):
    with pytest.raises(UsageError, match=r"x.tsv, line \d: .* with that mark doubled"):
        openers(folder, tsv(*cells))


def test_a_csv_may_give_each_row_its_split(folder):
    rows = "".join(f"Pay {n},transfer,Test\n" for n in range(9))
    path = folder({"x.csv": f"text,intent,split\n{rows}"}) / "x.csv"
    assert {one.split for one in read_openers([str(path)])[0].values()} == {"test"}
    assert {one.split for one in read_openers([f"{path}#train"])[0].values()} == {"train"}


@pytest.mark.parametrize(
    ("title", "cell", "cause"),
    [
        ("spilt", "test", "line 1: the column 'spilt' is not read: is it 'split'"),
        ("subset", "test", "is it 'split'"),
        ("intnet", "transfer", "is it 'intent'"),
        ("split", "tset", "line 2: unknown split 'tset'"),
    ],
)
def test_a_near_miss_of_a_column_is_an_error(folder, title, cell, cause):
    with pytest.raises(UsageError, match=cause):
        openers(folder, {"x.csv": f"text,category,{title}\nPay,transfer,{cell}\n"})


def test_no_terminal_code_from_a_file_is_printed(folder, cli):
    root = folder({"x.csv": "a\x1b[2J,b\n", "x.jsonl": [ROW | {"task_id": "\x1b]0;a\x07"}] * 2})
    for name in ("x.csv", "x.jsonl", ""):
        _, out, err = cli("tasks", root / name)
        assert out + err and "\x1b" not in out + err
