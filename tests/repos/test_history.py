import itertools
import json
import shutil

import pytest
from tiny_history import (
    ADDRESS,
    AUTHOR,
    CAPITALS,
    FIRST,
    RATES,
    ROUNDED,
    SECRET,
    ZONES,
    commit,
    git,
)

from sparring.errors import UsageError
from sparring.server.games.repair.game import RepairGame
from sparring.server.repos.history.cleaning import cleaned
from sparring.server.repos.history.commits import Clone
from sparring.server.repos.history.grading import SPECIAL_CASE
from sparring.server.repos.history.mining import splits_by_date
from sparring.server.repos.manifest import Manifest
from sparring.server.repos.problems import open_pack, problem_of
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite


def mine(cli, history_folder, out, *flags, clone=None):
    home = history_folder.parent
    arguments = clone or home / "clone", "-o", out, "--python", home / "env", "--json", *flags
    status, printed, said = cli("mine", *arguments)
    return status, json.loads(printed) if printed else said


def test_each_commit_gives_a_task_or_a_reason(history_folder, problems):
    skipped = Manifest.read(history_folder).counts.skipped
    assert {one.name[11:]: one.reason for one in skipped} == {
        "Tidy up": "its tests pass without its fix",
        "Write a README": "it changes no Python source",
    }
    assert [one.task.split for one in problems.values()] == ["test", "train", "train"]
    assert problems["rounding"].task.failing == ["tests/test_rates.py::test_rounds_up"]
    assert len(problems["capitals"].tests) == 6
    assert problems["rounding"].files[RATES].data == FIRST.encode()


def test_the_newest_fifth_is_the_test_split():
    assert splits_by_date(10) == ["test"] * 2 + ["validation"] + ["train"] * 7


def test_a_statement_has_the_message_and_the_changelog(problems):
    said, _, output = problems["rounding"].statement.partition("Among the hidden tests")
    assert said.startswith("Round postage up\n")
    assert said.endswith("- Each 10 g that is begun is charged\n\n")
    assert not [word for word in ("12", "http", "4f2a", "Signed", "1.1") if word in said]
    assert "assert postage(123) == 98" in output


def test_a_merged_branch_is_one_task_that_names_what_its_tests_need(problems):
    statement = problems["zones"].statement
    assert statement.startswith("Add zones\n\nFrance is in zone 1\n")
    assert "- src/post/zones.py: def zone_of(country, default=3)" in statement
    assert "'country is needed'" in statement
    assert "someone" not in statement and ".get(" not in statement


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Fix `f()` for [] and (). Fixes #12.", "Fix `f()` for [] and ()."),
        ("- Keep x. :issue:`12` :pr:`13`", "- Keep x."),
        ("- Keep z. Refs {issue}`12` {pr}`13`\n\nAmends: #11", "- Keep z."),
        ("Faster (#5, #6)\n\nCo-authored-by: A B <a@b.org>", "Faster"),
        ("Allow `@option` twice, by @someone", "Allow `@option` twice"),
        ("- Keep y ([#7](https://example.org/7)). Thanks, Someone.", "- Keep y."),
        ("Parse `https://example.org/a` and a@example.org", None),
        ("Fixes #3. Keep it (see https://example.org/3)", "Keep it"),
        ("A defaced 1234567 stays", None),
    ],
)
def test_cleaning_removes_references_and_keeps_requirements(text, wanted):
    assert cleaned(text) == (wanted or text)


def test_no_person_or_old_secret_enters_the_pack(history_folder, problems):
    assert {path.name for path in history_folder.iterdir()} == {
        *("sparring-pack.json", "tasks.jsonl", "trees.pack", "requirements.txt")
    }
    stored = (history_folder / "tasks.jsonl").read_text()
    stored += (history_folder / "sparring-pack.json").read_text()
    assert AUTHOR not in stored and ADDRESS not in stored
    store = problems["rounding"].pack.store
    objects = store._git("cat-file", "--batch", "--batch-all-objects").decode("latin-1")
    assert FIRST in objects
    assert ADDRESS not in objects and SECRET not in objects and " commit " not in objects
    assert "AUTHORS" not in problems["rounding"].files


def test_any_right_fix_wins_even_in_a_new_module(problems):
    fixed = "from rounding import tens\n" + FIRST.replace("grams // 10", "tens(grams)")
    helper = b"import math\n\ndef tens(number):\n    return math.ceil(number / 10)\n"
    assert problems["rounding"].grade({RATES: fixed.encode(), "src/rounding.py": helper}).passed


def test_a_special_case_loses_though_every_test_passes(problems):
    table = FIRST.replace(
        "    if grams <", "    if grams == 123:\n        return 98\n    if grams <"
    )
    assert problems["rounding"].grade({RATES: table.encode()}).problem == SPECIAL_CASE


def test_the_tests_that_passed_must_still_pass(problems):
    verdict = problems["capitals"].grade({RATES: CAPITALS.replace("85\n", "86\n").encode()})
    assert list(verdict.failures) == ["tests/test_rates.py::test_light"]


@pytest.mark.parametrize(
    ("failing_runs", "wins"),
    [([0], True), pytest.param([0, 2], False, marks=pytest.mark.slow)],
)
def test_a_test_that_fails_only_once_is_forgiven(problems, monkeypatch, failing_runs, wins):
    run, count = Suite.run, itertools.count()

    def racing(suite, edits, *rest, **named):
        return run(suite, {} if next(count) in failing_runs else edits, *rest, **named)

    monkeypatch.setattr(Suite, "run", racing)
    assert problems["rounding"].grade(problems["rounding"].fix).passed == wins


def test_only_the_packages_source_counts(problems):
    names = """
        tests/test_rates.py conftest.py src/post/conftest.py pytest.ini src/pytest.py json.py
        sitecustomize.py unused.py src/post/rates.pyc a.egg-info/entry_points.txt src/post/data.json
    """
    importing = {RATES: b"import pytest, json, sitecustomize, conftest"}
    counted = problems["rounding"].grader.counted(dict.fromkeys(names.split(), b"x") | importing)
    assert set(counted) == {RATES, "src/post/data.json"}


def test_a_branch_that_gathers_others_is_taken_apart(tmp_path):
    git(tmp_path, "init", "-b", "main")
    commit(tmp_path, "Start", {})
    git(tmp_path, "checkout", "-b", "stable")
    commit(tmp_path, "One", {})
    commit(tmp_path, "Two", {})
    git(tmp_path, "checkout", "main")
    git(tmp_path, "merge", "--no-ff", "stable", "-m", "Merge branch 'stable'")
    assert [one.messages for one in Clone(tmp_path).newest_changes(9)] == [["Two"], ["One"]]


def test_a_shallow_clone_and_a_plain_folder_get_clear_messages(cli, history_folder, tmp_path):
    git(tmp_path, "clone", "--depth=1", f"file://{history_folder.parent}/clone", "shallow")
    flags, clone = (tmp_path / "pack", "--history", 9), tmp_path / "shallow"
    status, said = mine(cli, history_folder, *flags, clone=clone)
    assert status == 2 and "git fetch --unshallow" in said
    shutil.rmtree(clone / ".git")
    status, said = mine(cli, history_folder, *flags, clone=clone)
    assert status == 2 and "has no git history" in said
    assert not (tmp_path / "pack").exists()


def test_rows_of_swe_bench_keep_their_id_and_statement(cli, history_folder, tmp_path):
    path = tmp_path / "rows.jsonl"
    assert cli("tasks", history_folder, "--export", path)[0] == 0
    row = json.loads(path.read_text().splitlines()[-1])
    row |= {"instance_id": "post__post-12", "problem_statement": "Too cheap: see #12."}
    row["patch"] += f"--- a/AUTHORS\n+++ b/AUTHORS\n@@ -1 +1 @@\n-{AUTHOR}\n+Nobody\n"
    row["FAIL_TO_PASS"] = json.dumps(row["FAIL_TO_PASS"])
    rows = [row, row | {"instance_id": "other", "base_commit": "f" * 40}]
    path.write_text("\n".join(map(json.dumps, rows)))
    status, report = mine(cli, history_folder, tmp_path / "pack", "--import", path)
    assert (status, report["tasks"]) == (0, 1)
    assert [one["reason"] for one in report["skipped"]] == [
        "the clone does not have its base_commit"
    ]
    problem = problem_of(open_pack(str(tmp_path / "pack"), Pool()), "post__post-12")
    assert (problem.statement, problem.task.origin) == ("Too cheap: see #12.", "imported")
    assert problem.fix == {RATES: ROUNDED.encode()}


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "is_kept"), [("Labels stay small.", True), (CAPITALS, False)])
def test_a_models_statement_is_kept_unless_it_quotes_the_fix(
    cli, history_folder, chat_endpoint, tmp_path, reply, is_kept
):
    chat_endpoint.answer = lambda request: reply
    flags = "--history", 1, "--describe", "openai:writer", "--base-url", chat_endpoint.url
    assert mine(cli, history_folder, tmp_path / "pack", *flags)[0] == 0
    task = json.loads((tmp_path / "pack" / "tasks.jsonl").read_text())
    assert task["described_by"] == ("openai:writer" if is_kept else None)
    assert task["statement"].startswith(reply if is_kept else "Write labels in capitals")


@pytest.mark.slow
def test_a_flaky_test_is_left_out_and_force_replaces_the_pack(cli, history_folder, tmp_path):
    clone = shutil.copytree(history_folder.parent / "clone", tmp_path / "clone")
    pack = shutil.copytree(history_folder, tmp_path / "post")
    tests = "import random\nfrom post.zones import zone_of\n\n"
    tests += "def test_spain():\n    assert zone_of('es') == 1\n"
    tests += "".join(f"def test_coin_{n}():\n    assert random.random() < 0.9\n" for n in range(30))
    zones = ZONES.replace('{"fr"', '{"es": 1, "fr"')
    commit(clone, "Spain", {"src/post/zones.py": zones, "tests/test_spain.py": tests})
    assert mine(cli, history_folder, pack, "--history", 1, clone=clone)[0] == 2
    status, report = mine(cli, history_folder, pack, "--history", 1, "--force", clone=clone)
    assert status == 0, report
    assert report["tasks"] == 1 and report["dropped_tests"]
    opened = open_pack(str(pack), Pool())
    problem = problem_of(opened, next(iter(opened.tasks)))
    assert problem.grade(problem.fix).passed


def test_no_training_tree_holds_another_packs_held_out_fix(history_folder, tmp_path):
    other = shutil.copytree(history_folder, tmp_path / "other")
    manifest = Manifest.read(other)
    manifest.name = "other"
    manifest.write(other)
    game = RepairGame.load([str(history_folder), f"{other}#test"])
    assert game.catalog.counts() == {"train": 0, "validation": 0, "test": 4}
    with pytest.raises(UsageError, match="holds the fix of a held-out task"):
        game.task_named(next(iter(game.unplayable())))


def test_a_damaged_store_is_refused(history_folder, tmp_path):
    pack = shutil.copytree(history_folder, tmp_path / "post")
    (pack / "trees.pack").write_bytes(b"PACK")
    with pytest.raises(UsageError, match="has changed since it was mined"):
        open_pack(str(pack), Pool())
