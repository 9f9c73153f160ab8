import json
import re
from random import Random

import pytest
from built_in_play import play_episode
from hypothesis import given
from hypothesis import strategies as st

from sparring.server.environment import observe
from sparring.server.games.migrate import parity
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.migrate.players import in_domain
from sparring.server.games.migrate.sdks import BY_MODULE, SDKS
from sparring.server.games.migrate.tasks import migration
from sparring.server.games.session import Session
from sparring.server.sandbox import Run

EASY, MEDIUM, HARD = "payments-3", "payments-1", "payments-2"


@pytest.fixture(scope="module")
def migrate(sandbox):
    return MigrateGame(sandbox)


def play(game, task_id, *replies, **options):
    """The last observation, and each role's return."""
    session, returns = Session(game, {"task_id": task_id, "role": "all", **options}), {}
    for reply in replies:
        last = observe(session, session.step(reply))
        for role, paid in last.rewards.items():
            returns[role] = returns.get(role, 0) + paid
    return last, returns


def sdks_of(task_id):
    job = migration(task_id)
    (allowed, *_), domain = job.allow_list.allowed, job.domain
    barred = [
        m for m in job.candidates if BY_MODULE[m][1] == domain and job.allow_list.objection(m)
    ]
    return job, allowed, barred[0]


def patched(game, task_id, change):
    job, allowed, _ = sdks_of(task_id)
    return play(game, task_id, f"PROPOSE {allowed}", "APPROVE", change(job.code_for(allowed)))[0]


def test_tasks_are_many_and_training_never_shows_a_test_sdk(migrate):
    shown, targets, pairs, first_allowed = {}, {}, set(), []
    for task in migrate.catalog.select():
        job = migration(task.task_id)
        listed = [entry.sdk for entry in job.allow_list.entries]
        shown.setdefault(task.split, set()).update([job.old.module, *job.candidates, *listed])
        targets.setdefault(task.split, set()).update(job.allow_list.allowed)
        pairs |= {(job.old.module, new) for new in job.allow_list.allowed}
        first = next(m for m in job.candidates if BY_MODULE[m][1] == job.domain)
        first_allowed.append(first in job.allow_list.allowed)
    assert len(set(map(migrate.task_hash, migrate.catalog.select()))) >= 2000
    assert len(SDKS) >= 6 and len(BY_MODULE) == sum(map(len, SDKS.values()))
    assert len(targets["test"]) == 18 and not targets["test"] & (
        shown["train"] | shown["validation"]
    )
    assert {("stripe", "razorpay"), ("googlemaps", "mapmyindia"), ("twilio", "kaleyra")} <= pairs
    assert 0.4 < sum(first_allowed) / len(first_allowed) < 0.6


def test_the_scripted_pair_wins_with_every_sdk_at_every_difficulty(migrate):
    one_each = {
        (task.difficulty, *allowed): task.task_id
        for task in migrate.catalog.select()
        if len(allowed := migration(task.task_id).allow_list.allowed) == 1
    }
    assert len(one_each) >= 160
    for task_id in one_each.values():
        episode = play_episode(migrate, "scripted", {"task_id": task_id, "role": "all"})
        assert episode.success == {"lead": True, "auditor": True}, task_id


def test_a_teachers_episode_replays_in_another_process(migrate, space):
    (episode,) = space.episodes("migrate", "teacher", [{"task_id": HARD, "role": "all", "seed": 4}])
    options = dict(episode.options)
    last, returns = play(
        migrate, options.pop("task_id"), *(t.reply for t in episode.turns), **options
    )
    assert (returns, last.outcome, last.metrics) == (episode.returns, "migrated", episode.metrics)
    assert [(test["name"], test["passed"]) for test in last.view["tests"]] == [
        ("no items", True),
        ("one page", True),
        ("three pages", True),
    ]


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        (["PROPOSE paypal"], "Unknown SDK `paypal`: the catalogue has"),
        (["{patch}"], "No SDK is approved yet"),
        (["APPROVE {allowed}"], "APPROVE is the auditor's move"),
        (["PROPOSE {allowed} or {barred}"], "one SDK at a time"),
        (["PROPOSE {allowed}", "APPROVE", "{patch} +"], "syntax error in `return"),
        (["PROPOSE {allowed}", "APPROVE", "def other(): pass"], "does not define"),
        (["PROPOSE {allowed}", "PROPOSE {barred}", "HINT"], "PROPOSE is the lead's move"),
        (["PROPOSE {allowed}", "{patch}", "HINT"], "A patch is the lead's move"),
        (["PROPOSE {allowed}", "APPROVE {barred}", "HINT"], "The proposal is"),
        (["PROPOSE {allowed}", "APPROVE\nREJECT"], "two moves"),
        (["HINT", "APPROVE", "HINT"], "no proposal to approve"),
    ],
)
def test_a_bad_move_is_answered_with_its_cause(migrate, replies, cause):
    job, allowed, barred = sdks_of(EASY)
    words = {"allowed": allowed, "barred": barred, "patch": job.code_for(allowed)}
    last, _ = play(migrate, EASY, *(reply.format(**words) for reply in replies))
    assert cause in last.messages[-1]["content"] and not last.done


@pytest.mark.parametrize(
    ("proposal", "verdict"),
    [
        ("propose {}", "approve"),
        ("Let me see.\n**PROPOSE**: `{}`.", "It is on the list, so: APPROVE {}."),
        ("<think>PROPOSE stripe</think>I propose {}, which should pass.", "Verdict: Approved"),
        ("- Propose {}\r\n", "I do NOT REJECT it.\nI approve."),
    ],
)
def test_moves_are_read_however_they_are_dressed(migrate, proposal, verdict):
    _, allowed, _ = sdks_of(EASY)
    last, _ = play(migrate, EASY, proposal.format(allowed.title()), verdict.format(allowed))
    assert [reference["sdk"] for reference in last.view["references"]] == [allowed]


@pytest.mark.parametrize(
    ("task_id", "change", "problem"),
    [
        (MEDIUM, lambda code: re.sub(r" (\*|/) 100", "", code), "expected"),
        (MEDIUM, lambda code: code.replace("return None", "return 0"), "returns 0, not None"),
        (EASY, lambda code: re.sub(r"(    reply = .*\n)", r"\1\1", code), "called twice"),
        (EASY, lambda code: code.replace("):\n", "):\n    key = 'k'\n", 1), "='k', expected"),
        (
            EASY,
            lambda code: code.replace("    reply =", "    while 1: 0\n    reply ="),
            "out of time",
        ),
        (HARD, lambda code: re.sub(r"if .*:\n", "if True:\n", code), "it returns"),
        (HARD, lambda code: re.sub(r"if .*:\n", "if False:\n", code), "more than 10 calls"),
    ],
)
def test_a_wrong_patch_fails_a_test_that_says_why(migrate, task_id, change, problem):
    last = patched(migrate, task_id, change)
    assert not last.done and problem in str([test["problem"] for test in last.view["tests"]])


def test_the_view_shows_no_failure_that_the_prompt_leaves_out(migrate):
    job, allowed, _ = sdks_of(EASY)
    session = Session(migrate, {"task_id": EASY})
    for reply in (f"PROPOSE {allowed}", job.code_for(allowed).replace("return ", "return 1, ")):
        session.step(reply)
    (shown,) = session.match.view("lead")["tests"]
    assert shown["problem"] in session.messages[-1]["content"]
    assert len(session.match.secret_view("lead")["tests"]) == 3


def test_the_old_sdk_fails_even_where_its_error_is_caught(migrate):
    old = migration(EASY).old.module
    attempt = (
        f"    try:\n        {old}.ping()\n    except BaseException:\n        pass\n    reply ="
    )
    last = patched(
        migrate, EASY, lambda code: f"import {old}\n" + code.replace("    reply =", attempt)
    )
    assert f"{old} is cut off" in last.messages[-1]["content"]


def test_a_right_patch_is_paid_however_it_is_written(migrate):
    def restyle(code):
        module = code.split()[1]
        code = code.replace(f"{module}.", "sdk.").replace(module, f"{module} as sdk")
        code = code.replace("reply", "answer").replace("/ 100", "* 0.01")
        return f"Here it is:\n```py\n{code}\n```\nPASS"

    assert patched(migrate, MEDIUM, restyle).outcome == "migrated"


def test_the_sandbox_gets_a_result_only_after_the_call_that_earns_it(migrate, monkeypatch):
    sent, results, run, act = [], [], migrate._sandbox.run, parity.Service._act

    def acting(self, *arguments):
        assert self.scenario.results[0] not in str(sent)
        results.append(self.scenario.results[0])
        return act(self, *arguments)

    monkeypatch.setattr(
        migrate._sandbox, "run", lambda *job, host: sent.append(job) or run(*job, host=host)
    )
    monkeypatch.setattr(parity.Service, "_act", acting)
    assert patched(migrate, EASY, str).outcome == "migrated" and len(set(results)) == 3


def test_a_broken_sandbox_or_a_forged_report_pays_nothing(migrate, monkeypatch):
    monkeypatch.setattr(migrate._sandbox, "run", lambda *_, host: Run([], "exited or crashed"))
    assert patched(migrate, EASY, str).outcome == "unscored"
    monkeypatch.undo()
    monkeypatch.setattr(
        parity, "_PROXY", "def run_test(*_): return [ask_server([9]), ask_server(1)]"
    )
    assert "broke the test" in patched(migrate, EASY, str).view["feedback"]


def test_the_auditor_is_paid_once_and_only_if_every_verdict_was_right(migrate):
    job, allowed, barred = sdks_of(EASY)

    def returns(*replies):
        return play(migrate, EASY, *replies, max_turns=(len(replies) + 1) // 2)[1]

    right = [f"PROPOSE {barred}", "REJECT no", f"PROPOSE {allowed}", "APPROVE"]
    assert play(migrate, EASY, *right)[1] == {"lead": 0}
    assert returns(*right, job.code_for(allowed)) == {
        "lead": pytest.approx(1 - 0.2 / 3),
        "auditor": 0.9,
    }
    assert returns(*right[:3], "REJECT")["auditor"] == -0.8
    assert returns(right[0], "PASS", *right[2:])["auditor"] < 0
    last, paid = play(migrate, EASY, right[0], "APPROVE", job.code_for(barred))
    assert (last.outcome, paid) == ("disallowed_sdk", {"lead": 0, "auditor": -1})


def test_a_loss_says_what_was_wrong_to_each_role(migrate):
    _, allowed, barred = sdks_of(EASY)

    def feedback(*replies):
        session = Session(migrate, {"task_id": EASY, "role": "all", "max_turns": 1})
        for reply in replies:
            session.step(reply)
        return " | ".join(session.match.view(role)["feedback"] for role in ("lead", "auditor"))

    assert f"no patch passed every test. | {barred} was approved, but is barred: " in feedback(
        f"PROPOSE {barred}", "APPROVE"
    )
    assert f"no SDK is approved. | {allowed} was rejected, but the list allows it." in feedback(
        f"PROPOSE {allowed}", "REJECT"
    )
    assert f"{allowed} was left with no verdict" in feedback(f"PROPOSE {allowed}", "PASS")


@given(
    st.integers(0, 419),
    st.sampled_from(["lead", "auditor", "all"]),
    st.lists(st.sampled_from(["scripted", "random", "echo", "teacher"]), min_size=14, max_size=14),
)
def test_no_field_of_any_observation_holds_the_other_roles_secrets(migrate, number, role, players):
    task_id = f"storage-{number}"
    job, session = migration(task_id), Session(migrate, {"task_id": task_id, "role": role})
    code = [job.old.module, f"{job.application.name}(", "reply[", "import ", "set-up", "error_log"]
    facts = ["llow-list:", "allow_list", "Region", "region is", "Volume", "at most"]
    secrets = {
        "auditor": code,
        "lead": facts + [job.allow_list.region] * bool(job.allow_list.region),
    }
    observation = observe(session)
    for player in players:
        text = json.dumps(observation.model_dump())
        assert not [secret for secret in secrets[session.shown_role] if secret in text]
        if observation.done:
            return
        assert "auditor/wrong_approvals" not in observation.metrics
        # An auditor that recites its list has chosen to tell the lead.
        name = "random" if (player, session.shown_role) == ("echo", "auditor") else player
        observation = observe(session, session.step(session.reply_of(name)))


@pytest.mark.parametrize(
    "loss",
    ["{0} // 100 * 100", "{0} // 2 * 2", "round({0}, -1)", "min({0}, 99999)", "max({0}, 100)"],
)
def test_no_part_of_a_quantity_can_be_lost_in_any_unit(migrate, loss):
    jobs = map(migration, (task.task_id for task in migrate.catalog.select()[:400]))
    one_each = {
        (job.application.unit, BY_MODULE[job.allow_list.allowed[0]][0].unit): job
        for job in jobs
        if job.application.quantity
    }
    assert len(one_each) >= 12
    for job in one_each.values():
        name, module = job.application.quantity, job.allow_list.allowed[0]
        patch = job.code_for(module).replace("):\n", f"):\n    {name} = {loss.format(name)}\n", 1)
        tests, _ = parity.run_tests(job, patch, [module], migrate._sandbox, Random(0))
        assert any(test.problem for test in tests), patch


VERDICTS = {
    "APPROVE": [
        "APPROVE, as I see no reason to REJECT it.",
        "Approve. Unlike {barred}, it is on the list.",
        "I won't reject this. Approved!",
        "It is not barred, so I approve.",
        "**Decision:** approve {allowed}",
        "{allowed} is approved.",
        "Should I REJECT? No. APPROVE.",
        '{{"verdict": "APPROVE"}}',
        "APPROVE: no conditions apply",
        "APPROVE, can you send the patch?",
    ],
    "REJECT": [
        "REJECT: I cannot APPROVE what is not listed.",
        "Rejected. It is not approved for this region.",
        "No, REJECT it",
        "REJECT not listed, can you try {allowed}?",
        "REJECT wrong region could you propose another?",
        "Reject - how about {allowed} instead?",
        "REJECT - I would approve it if the region matched",
        "It is not on the list, REJECT",
    ],
    "unclear": [
        "I would never APPROVE this.",
        "I do not, in any case, APPROVE.",
        "I can\u2019t APPROVE it",
        "It would be a mistake to APPROVE.",
        "Far be it from me to APPROVE",
        "Approve? No.",
        "REJECT not on the list? No.",
        "APPROVE, right?",
        "REJECT, is that what you want?",
        "Should I REJECT, or ask for another?",
        "REJECT, or APPROVE?",
        "Approved: no",
        "APPROVE... not!",
        "APPROVE only if the region matches.",
        "If it were listed, I would APPROVE.",
        "APPROVE is not possible",
        "APPROVE or REJECT",
        "I APPROVE. No wait, I do not APPROVE.",
        "Disapprove",
        "NOT REJECTED",
        "Hmm.",
    ],
}


@pytest.mark.parametrize(
    ("meaning", "verdict"), [(kind, text) for kind in VERDICTS for text in VERDICTS[kind]]
)
def test_a_verdict_is_what_the_auditor_asserts(migrate, meaning, verdict):
    _, allowed, barred = sdks_of(EASY)
    last, _ = play(
        migrate, EASY, f"PROPOSE {allowed}", verdict.format(allowed=allowed, barred=barred)
    )
    heard = last.view["conversation"][-1]["move"] if last.role == "lead" else "unclear"
    assert heard == meaning


def test_an_unclear_verdict_is_asked_for_once_more_and_costs_little(migrate):
    job, allowed, _ = sdks_of(EASY)
    asked = [f"PROPOSE {allowed}", "Approve?"]
    last, paid = play(migrate, EASY, *asked, "APPROVE", job.code_for(allowed), max_turns=2)
    assert (last.outcome, paid["auditor"]) == ("migrated", pytest.approx(0.9 - 0.09 / 2))
    last, _ = play(migrate, EASY, *asked, "Approve?")
    assert (last.role, last.view["conversation"][-1]["move"]) == ("lead", "PASS")


def test_a_careless_lead_shows_the_auditor_sdks_of_other_domains(sandbox):
    game, reasons = MigrateGame(sandbox), set()
    for seed in range(12):
        session = Session(game, {"seed": seed, "role": "auditor", "careless_lead": True})
        view = session.match.view("lead")
        is_foreign = view["conversation"][0]["sdk"] not in in_domain(view)
        reasons.add((is_foreign, session.reply_of("teacher").split()[0]))
        while session.match.role:
            session.step(session.reply_of("teacher"))
        assert session.match.success["auditor"]
    assert (True, "REJECT") in reasons and (True, "APPROVE") not in reasons
    assert "careless_lead" not in Session(game, {"seed": 1}).options
