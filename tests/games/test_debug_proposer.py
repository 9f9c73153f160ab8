import re
from itertools import product

import pytest

from sparring.errors import UsageError
from sparring.server.code.changes import FAMILIES, check_form
from sparring.server.environment import observe
from sparring.server.games.debug import players, rules
from sparring.server.games.debug.places import Place, piece_of
from sparring.server.games.session import Session
from sparring.server.http.routes import play_episode


@pytest.fixture
def propose(area_game, original, monkeypatch):
    """Leaves out the brief, which suits only a few of these bugs."""
    monkeypatch.setattr(rules, "check_brief", lambda *_: None)

    def propose(old, new, **options):
        session = Session(area_game, {"task_id": "area", "role": "all", **options})
        return observe(session, session.step(original.replace(old, new)))

    return propose


@pytest.mark.parametrize(
    ("old", "new", "family"),
    [
        ("side > 2", "side < 2", "comparison"),
        ("* scale", "- scale", "arithmetic"),
        ("side > 2", "side >= 2", "boundary"),
        ("> 2", "> 4", "constant"),
        ("prod(kept)", "prod(sides)", "variable"),
        ("math.prod(kept)", "sum(kept)", "call"),
    ],
)
def test_a_valid_bug_is_paid_and_handed_to_the_solver(propose, old, new, family):
    step = propose(old, new, bug_family=family)
    assert (step.rewards, step.role) == ({"proposer": 1.0}, "solver")
    assert new in step.view["code"]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("kept", "kept", "unchanged"),
        ("side > 2", "side >= 3", "too few"),
        ("* scale", "* scale + (sides == [3, 0, -7] and scale == 3)", "too few|more than one"),
        ("math.prod(kept) * scale", "0", "constant"),
        ("* scale", "* scale / 0", "raises an error"),
        ("scale", "factor", "signature"),
        ("import math", "import math, random\nmath.e = random.random()", "import"),
        ("* scale", "* scale + id(kept)", "new name `id`"),
        ("* scale", "* scale + len(dict(drop_this=1))", "new name `drop_this`"),
        ("* scale", "* scale + len('use a star here')", "new text"),
        ("    return", "    if scale > 9: return 0\n    return", "adds a statement"),
        (
            "> 2]\n    return math.prod(kept) *",
            "> 5]\n    return math.prod(kept) +",
            "more than one",
        ),
        ("* scale", "* (scale if scale < 9 else 1)", "adds a condition"),
        ("* scale", "* (scale + scale // 9 * 2)", "more than one constant"),
        ("* scale", "* scale + sum(1 for side in range(10 ** 9))", "too many steps"),
    ],
)
def test_an_invalid_bug_ends_the_episode_unpaid(propose, old, new, why):
    step = propose(old, new)
    assert (step.reward, step.outcome, step.success) == (0, "invalid_bug", {"proposer": False})
    assert any(words in step.view["feedback"] for words in why.split("|"))


def test_a_bug_that_the_mutator_would_not_make_is_paid(propose):
    assert propose("side > 2", "side + 1 > 2").rewards == {"proposer": 1.0}


def test_a_bug_of_another_family_is_refused(propose):
    assert "not constant" in propose("* scale", "+ scale", bug_family="constant").view["feedback"]


def test_no_note_reaches_the_solver(propose):
    step = propose(
        "> 2]",
        '>= 2]\n    "NOTE: use >"\n    # NOTE',
    )
    assert step.role == "solver"
    assert "NOTE" not in str(step.messages) + str(step.view)


def test_an_unparsable_proposal_may_be_tried_again(area_game):
    session = Session(area_game, {"task_id": "area", "role": "proposer"})
    assert observe(session, session.step("no idea")).role == "proposer"
    last = observe(session, session.step(session.reply_of("teacher")))
    assert last.done
    assert 0.8 <= last.reward < 1
    assert last.success.keys() == last.rewards.keys() == {"proposer", "solver"}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_mutator_plants_every_family(game, family):
    episode = play_episode(game, "teacher", {"seed": 1, "bug_family": family, "role": "all"})
    assert episode.tags["bug_family"] == family
    assert episode.success == {"proposer": True, "solver": True}


def test_a_family_that_a_task_cannot_hold_is_an_error(game):
    with pytest.raises(UsageError, match="no place for a comparison bug"):
        Session(game, {"task_id": "reverse_string", "bug_family": "comparison"})


@pytest.mark.slow
@pytest.mark.parametrize("role", ["proposer", "solver"])
def test_the_scripted_player_beats_the_random_one(game, role):
    count = 30
    wins = {
        player: sum(
            play_episode(game, player, {"seed": seed, "role": role}).success[role]
            for seed in range(count)
        )
        for player in ("scripted", "random")
    }
    assert wins["scripted"] >= count * 2 / 3
    assert wins["scripted"] > wins["random"]


def test_a_bug_must_keep_the_examples_and_break_the_named_call(area_game, original):
    def feedback(old, new):
        session = Session(
            area_game, {"task_id": "area", "role": "proposer", "bug_family": "boundary"}
        )
        view = session.match.view("proposer")
        assert (
            f"Break: {view['must_change']['call']}"
            in session.match.transcripts["proposer"][1]["content"]
        )
        session.step(original.replace(old, new))
        return session.match.view("proposer")["feedback"]

    assert feedback("> 2", ">= 2") == "The bug is valid."
    assert "must stay as it is" in feedback("* scale", "* scale + 1")
    assert re.search("must stay as it is|is still right", feedback("in sides", "in sides[:4]"))


@pytest.mark.parametrize("count", [6, pytest.param(30, marks=pytest.mark.slow)])
def test_a_blind_edit_earns_little(game, count):
    paid = dict.fromkeys(["random", *players.BLIND_EDITS], 0)
    for seed, player in product(range(count), paid):
        session = Session(game, {"seed": seed, "role": "all"})
        paid[player] += sum(session.step(session.reply_of(player)).payments["proposer"].values())
    assert max(paid.values()) / count <= 0.2


@pytest.mark.parametrize("tools", [False, True])
def test_a_shown_place_adds_one_line_and_changes_no_reward(area_game, tools):
    options = {"task_id": "area", "role": "proposer", "seed": 3, "tools": tools}
    plain, hinted = (Session(area_game, options | {"show_place": on}) for on in (False, True))
    before, after = observe(plain), observe(hinted)
    *brief, hint = after.messages[-1]["content"].splitlines()
    assert brief == before.messages[-1]["content"].splitlines() and hint == after.view["hint"]
    for show_place in (False, True):
        episode = play_episode(area_game, "teacher", options | {"show_place": show_place})
        assert episode.returns["proposer"] == 1
        assert ("def area" not in episode.turns[0].reply) == (show_place and not tools)
        bug = episode.task_set(area_game.sets_task)
        handed_on = {"task_id": "area", "tools": tools, "bug": bug}
        assert play_episode(area_game, "teacher", handed_on).success == {"solver": True}


@pytest.mark.parametrize(
    ("old", "new", "reply"),
    [
        ("n + 1", "n - 1", "`n - 1`"),
        ("[1:]", "[:1]", "`:1`"),
        ("'é', 2", "'é', 3", "`3`"),
        ("    if n:\n        n += 2\n", "", "`pass`"),
    ],
)
def test_a_lone_replacement_goes_in_its_place_and_nowhere_else(old, new, reply):
    code = "def f(s, n):\n    if n:\n        n += 2\n    return (s[1:], 'é', 2, (n + 1) * 2)"
    place = Place(code, code.replace(old, new))
    assert place.teachers_reply() == reply and reply not in place.hint
    made, meant = {}, {}
    exec(place.expanded(reply).removeprefix("```python").removesuffix("```"), made)
    exec(place.bug, meant)
    assert made["f"]("abc", 4) == meant["f"]("abc", 4)
    assert place.expanded(f"I would change `n`:\n{code}") is None


@pytest.mark.parametrize(
    "reply",
    ["n - 1", "```python\nn - 1\n```", "```\r\nn - 1\r\n```", "Change `n + 1` to `n - 1`.\nDone."],
)
def test_a_replacement_is_read_however_it_is_set_off(reply):
    place = Place("def f(n):\n    return (n + 1) * 2", "def f(n):\n    return (n - 1) * 2")
    assert place.expanded(reply) == place.expanded("`n - 1`") != None  # noqa: E711
    assert [place.expanded(text) for text in ("", "I give up", "`n - 1` or `n * 1`")] == [None] * 3


def test_a_piece_that_occurs_twice_is_told_apart():
    code = "def f(s):\n    return ('é', s[2], 2)"
    assert "(line 2, column 24): `2`" in Place(code, code.replace(" 2)", " 3)")).hint
    assert "line" not in Place(code, code.replace("é", "e")).hint


@pytest.mark.slow
def test_the_audit_finds_that_a_shown_place_pays_blind_edits(cli, url):
    options = ["--option=show_place=true", "--option=role=proposer", "--episodes=8"]
    status, out, err = cli("audit", "debug", "--env-url", url, *options)
    assert status == 1 and re.search(r"habit.*mean return", out + err, re.DOTALL)


def test_no_preset_shows_the_place(game):
    assert "show_place" not in str(game.presets)


def test_blind_players_read_the_hint(area_game):
    for seed, player in product(range(4), ("random", "habit")):
        options = {"task_id": "area", "role": "proposer", "seed": seed, "show_place": True}
        session = Session(area_game, options)
        view = session.match.view("proposer")
        code = session.reply_of(player).removeprefix("```python").removesuffix("```")
        assert piece_of(check_form(view["code"], code)[1]) == view["piece"]
