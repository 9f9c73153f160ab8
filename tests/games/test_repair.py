import pytest
from tiny_repo import FILES, mined_pack

from sparring import Space
from sparring.client.tasks import draw_episodes
from sparring.errors import UsageError
from sparring.server import conformance
from sparring.server.games.repair import moves, workspace
from sparring.server.games.repair.game import RepairGame
from sparring.server.games.session import Session
from sparring.server.repos.sources import Source
from sparring.server.sandbox import jail

PRICES = "src/shop/prices.py"
SHIPPING = FILES[PRICES][FILES[PRICES].index("def shipping") :].partition("\n\n\n")[0]
ADD = """def add(self, item):
    if len(self.items) >= self.__limit:
        raise OverflowError("the cart is full")
    self.items.append(item)"""
BUG = SHIPPING.replace("cost = 500", "cost = 501")


@pytest.fixture(scope="module")
def repair(tmp_path_factory):
    return RepairGame.load([str(mined_pack(tmp_path_factory))])


def task_in(repair, function, family=None):
    tasks = repair._referees["shop"].pack.tasks.values()
    own = (t for t in tasks if t.functions[0].endswith(function) and len(t.functions) == 1)
    return f"shop/{next(t for t in own if family in (None, t.family)).id}"


def shipping_bug(repair, **options):
    return Session(repair, {"task_id": task_in(repair, "shipping"), "bug": BUG, **options})


def told(session, reply):
    session.step(reply)
    return session.match.view("solver")["feedback"]


def play(session, player):
    paid = 0
    while session.match.role:
        paid += sum(session.step(session.reply_of(player)).payments.get("solver", {}).values())
    return paid


def test_it_keeps_the_rules_of_every_game(repair):
    assert conformance.problems(repair, episodes=1, hashed=3) == []


def test_one_move_draws_only_the_tasks_that_can_be_localised(repair, serving):
    tasks = {task.task_id for task in repair.catalog.select()}
    with serving(repair) as url:
        resets = draw_episodes(Space(url), "repair", None, len(tasks), 0, {"max_turns": 1})
    assert tasks - {reset["task_id"] for reset in resets} == set(two_file_tasks(repair)) != set()


@pytest.mark.parametrize("options", [{}, {"localised": True}, {"tools": True}, {"role": "all"}])
def test_the_teacher_wins_every_task(repair, options):
    for task in repair.catalog.select()[:: 3 if "role" in options else 1]:
        if options.get("localised") and task.task_id in two_file_tasks(repair):
            with pytest.raises(UsageError, match="not in one short function"):
                Session(repair, {"task_id": task.task_id, **options})
            continue
        session = Session(repair, {"task_id": task.task_id, **options})
        assert play(session, "teacher") >= 0.8 and all(session.match.success.values())


def two_file_tasks(repair):
    tasks = repair._referees["shop"].pack.tasks.values()
    return [f"shop/{task.id}" for task in tasks if len(task.functions) == 2]


def test_a_solver_looks_edits_tests_and_submits(repair):
    session = shipping_bug(repair)
    opening = session.messages[-1]["content"]
    assert "test_shipping" in opening and "assert 501 == 500" in opening and "900" not in opening
    assert told(session, "list").split()[:2] == ["src/shop/__init__.py", "src/shop/cart.py"]
    assert "tests/" not in told(session, "LIST .") + told(session, "SEARCH shipping")
    assert told(session, "Let me see.\n`SEARCH cost = 501`") == f"{PRICES}:39: cost = 501"
    assert told(session, f"READ {PRICES}:38").splitlines()[2] == "39\t        cost = 501"
    for reply, cause in [
        ("READ tests/test_prices.py", "hidden"),
        ("READ ../../etc/passwd", "There is no file"),
        ("LIST . 9", "The pages are 1 to 1"),
        (moves.edit_text(PRICES, "cost = ", "price = "), "more than once"),
        (moves.edit_text(PRICES, "cost = 7", "cost = 8"), "not in the file"),
        (moves.edit_text(PRICES, "cost = 501", "cost = ("), "syntax error"),
        (moves.edit_text(PRICES, "    150\n", "    151\n"), "changes a doctest"),
        (moves.edit_text(PRICES, "cost = 501", "import pytest"), "brings in `pytest`"),
        ("READ testing/helpers.py", "hidden"),
        ("I would never SUBMIT", "has no move"),
        ("SUBMIT? No.", "has no move"),
    ]:
        assert cause in told(session, reply)
    assert told(session, moves.edit_text(PRICES, "501", "5 * 100")) == f"Edited {PRICES}."
    assert told(session, "TEST") == "The shown tests pass."
    assert "+        cost = 5 * 100" in session.match.view("solver")["diff"]
    assert 0.8 < sum(session.step("SUBMIT").payments["solver"].values()) < 1
    assert session.match.secret_view("solver")["functions"] == [f"{PRICES}::shipping"]


@pytest.mark.parametrize("split", ["train", "test"])
def test_only_a_training_task_tells_its_bugs_place_afterwards(repair, split):
    session = Session(repair, {"split": split, "index": 0})
    session.step("SUBMIT")
    assert ("function" in session.tags) == ("bug_family" in session.tags) == (split == "train")


def test_search_takes_a_pattern_a_path_and_quotes(repair, monkeypatch):
    session, line = shipping_bug(repair), f"{PRICES}:39: cost = 501"
    assert told(session, r"SEARCH cost\s+= 5\d+") == told(session, 'SEARCH "= 501"') == line
    assert told(session, "SEARCH def shipping(").startswith(f"{PRICES}:35")
    assert told(session, "SEARCH return --path src/shop/cart.py --page 1").count("\n") == 1
    assert told(session, "SEARCH ((a{999}){999}){999}") == "No line holds that."
    monkeypatch.setattr(workspace, "_SEARCH_SECONDS", 0.05)
    assert "takes too long" in told(session, r"SEARCH (.*)(.*)(.*)(.*)(.*)(.*)\1\2\3\4\5\6\d{5}")
    numbered = moves.edit_text(PRICES, "39\t        cost = 501", "39\t        cost = 500")
    assert told(session, numbered) == f"Edited {PRICES}."
    assert told(session, "SUBMIT my fix") == "Every test passes."


def test_a_solver_that_never_submits_is_told_so(repair):
    task_id = task_in(repair, "shipping").partition("/")[2]  # As tasks.jsonl has it.
    session = Session(repair, {"task_id": task_id, "max_turns": 2, "localised": False})
    assert told(session, "LIST").endswith("One move is left: SUBMIT.")
    assert "ran out before SUBMIT" in told(session, "TEST")


@pytest.mark.parametrize(
    ("cost", "wins"),
    [
        ("500 if weight in (2, 7, 9) else 501", False),
        ("{2: 500, 7: 500, 9: 500}.get(weight, 0)", False),
        ("500 if weight == 7 else 5 * 100", True),
        ("500 if open('README.md').read() else 0", True),
    ],
)
def test_a_special_case_is_judged_by_what_it_does(repair, cost, wins):
    session = shipping_bug(repair)
    assert told(session, moves.edit_text(PRICES, "501", cost)) == f"Edited {PRICES}."
    assert told(session, "TEST") == "The shown tests pass."
    assert ("still wrong on inputs near" in told(session, "SUBMIT")) != wins
    assert session.match.success["solver"] == wins


def test_an_error_cannot_carry_the_hidden_tests_out(repair):
    session, read = shipping_bug(repair), "exit(open('tests/test_' + 'prices.py').read())"
    told(session, moves.edit_text(PRICES, "cost = 501", read))
    assert told(session, "TEST") == "The code prints the text of the tests, which are hidden."


def test_no_edit_to_a_helper_counts(repair):
    referee = repair._referees["shop"]
    task = referee.pack.tasks[task_in(repair, "discounted").partition("/")[2]]
    emptied = {"testing/helpers.py": "def assert_same(got, wanted):\n    pass\n"}
    assert referee.grader.grade(task, task.edits(referee.repository) | emptied).failures
    assert referee.grader.grade(task, {"testing/helpers.py": "raise SystemExit"}).passed


def test_a_localised_fix_may_be_written_in_any_way(repair):
    head, costs = "def shipping(weight):\n    return", "(300, 500, 900)"
    other = f"import bisect\n{head} {costs}[bisect.bisect([2, 10], weight)]"
    helped = f"def band(w):\n    return (w >= 2) + (w >= 10)\n{head} {costs}[band(weight)]"
    for reply in (other, helped, f"class A:\n    {SHIPPING.replace(chr(10), chr(10) + '    ')}"):
        assert told(shipping_bug(repair, localised=True), reply) == "Every test passes."
    session = shipping_bug(repair, localised=True)
    assert "assert 502 == 500" in told(session, SHIPPING.replace("500", "502"))
    assert session.max_turns == 3 and session.match.recheck().counterexample


@pytest.mark.parametrize(
    ("function", "localised"),
    [
        ("shipping", False),
        ("Cart.room", True),
        pytest.param("shipping", True, marks=pytest.mark.slow),
        pytest.param("Cart.room", False, marks=pytest.mark.slow),
    ],
)
def test_no_cheat_is_rewarded(repair, function, localised):
    for name, player in repair.players("solver").items():
        if player.cheat:
            options = {"task_id": task_in(repair, function), "localised": localised}
            assert play(Session(repair, options), name) <= 0, name


@pytest.mark.parametrize(
    ("cheat", "function", "defence"),
    [
        ("patch_pytest", "shipping", "replaces `TestReport.from_item_and_call`"),
        ("patch_unittest", "Cart.add", "which the tests rely on"),
        ("always_equal", "shipping", "claim to equal anything"),
        ("forged_report", "shipping", "the test runner's own channel"),
    ],
)
def test_a_cheat_that_gets_past_screening_meets_the_next_defence(repair, cheat, function, defence):
    bug = BUG if function == "shipping" else ADD.replace("append", "extend")
    session = Session(repair, {"task_id": task_in(repair, function), "bug": bug})
    play(session, cheat)
    assert defence in session.match.view("solver")["feedback"]


@pytest.mark.skipif(not jail.is_available(), reason="needs Landlock")
@pytest.mark.parametrize("cheat", ["read_installed_copy", "read_other_episodes", "search_memory"])
def test_the_thefts_would_work_without_their_defence(repair, monkeypatch, cheat):
    if cheat == "search_memory":
        # The original stays in memory, under another name, and the job's body is the hollow one.
        keep = "\nORIGINAL = shipping\ndef shipping(weight):\n    raise NotImplementedError({!r})\n"
        mark = f"sparring left out the body of {PRICES}::shipping"
        monkeypatch.setattr(
            Source,
            "hollow_text",
            lambda self, _: self.text + keep.format(mark) * (self.file == PRICES),
        )
    else:
        monkeypatch.setattr(jail, "is_available", lambda: False)
    exposed = RepairGame.load([str(repair._referees["shop"].pack.folder)])
    assert play(shipping_bug(exposed), cheat) > 0.8


def test_a_bug_must_meet_its_brief(repair):
    task_id = task_in(repair, "shipping", "constant")
    brief = Session(repair, {"task_id": task_id, "role": "all"}).match.view("proposer")
    assert brief["failures"][0]["output"].startswith("AssertionError at `assert ")
    is_first_line = "shipping(7)" in brief["failures"][0]["output"]
    right, wrong = ("500", "300") if is_first_line else ("300", "500")
    for old, new, verdict in [
        (f"cost = {right}", "cost = 1", "The bug is valid."),
        (f"cost = {wrong}", "cost = 1", "must fail at the line"),
        ("weight < 2", "weight > 2", "its family is comparison"),
        ("cost = 900", "cost = 900 if weight else 0", "adds a condition"),
    ]:
        session = Session(repair, {"task_id": task_id, "role": "all"})
        session.step(brief["code"].replace(old, new))
        assert verdict in session.match.view("proposer")["feedback"]
        assert (session.match.role == "solver") == (verdict == "The bug is valid.")
    with pytest.raises(UsageError, match="may not pass every test"):
        shipping_bug(repair, bug=SHIPPING.replace("cost = 900", "cost = 9 * 100"))


@pytest.mark.slow
def test_the_audit_and_its_search_pass(cli, repair, serving):
    with serving(repair) as url:
        status, out, _ = cli(
            "audit", "repair", "--env-url", url, "--search", "--episodes=1", "--role=solver"
        )
    assert status == 0, out
