"""Two roles on one tiny model, with real TRL steps."""

import json

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from sparring import Space, SparringError, UsageError
from sparring.client.inference.tree_attention import tree_mode
from sparring.client.policies.base import Request
from sparring.client.policies.local import LocalPolicy, _are_different, load_adapters, load_model
from sparring.server.games.debug.rules import DebugMatch
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.migrate.rules import MigrateMatch
from sparring.server.games.support.game import SupportGame
from sparring.training.algorithms.tree_loss import TreeBatch
from sparring.training.pipeline import train
from sparring.training.run.schedules import teaching_factor
from sparring.training.run.stages import GrpoStage, sft_stage
from sparring.training.run.state import Run
from sparring.training.store.run_folder import RunFolder

ROLES = ("lead", "auditor")


@pytest.fixture
def migrating(sandbox, serving, monkeypatch):
    """Migrate, with a random model's noise read as a move, so that its rewards differ."""
    game, respond = MigrateGame(sandbox), MigrateMatch.respond

    def generous(match, reply):
        sdk = match._job.candidates[len(reply) % 4]
        move = f"PROPOSE {sdk}" if match.role == "lead" else ("APPROVE", "REJECT")[len(reply) % 2]
        is_noise = not reply.startswith(("PROPOSE", "HINT", "APPROVE", "REJECT", "```"))
        role, payments = match.role, respond(match, move if is_noise else reply)
        payments.setdefault(role, {})["test"] = len(reply) / 1000 * is_noise
        return payments

    game.reply_tokens = {"lead": 4, "auditor": 4}
    monkeypatch.setattr(MigrateMatch, "respond", generous)
    with serving(game) as url:
        yield Space(url)


@pytest.fixture
def both(settings):
    small = {"game": "migrate", "role": "all", "grpo_steps": 1, "groups_per_step": 1, "rounds": 1}
    small |= {"sft_steps": 1, "grpo_learning_rate": 1e-2, "options": {"max_turns": 4}}
    return lambda **changes: settings(**small | changes)


def after_sft(space, settings, path):
    run = Run(space, settings, RunFolder(path))
    run.folder.create(run.settings, space.url)
    run.add_adapters()
    for role in ROLES:
        sft_stage(run, role)
        run.after_sft[role] = run.adapters.weights(role)
    return run


def identical(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


def test_training_one_role_leaves_the_other_alone_after_any_swaps(migrating, both, tmp_path):
    run = after_sft(migrating, both(), tmp_path / "run")
    for role, other in [ROLES, ROLES[::-1]] * 2:
        before = {seat: run.adapters.weights(seat) for seat in ROLES}
        played = GrpoStage(run, role, role).train(
            run.plan.take_groups(), {other: run.policy(other, other)}
        )
        assert {turn.role for turn in played[0].turns} == set(ROLES)
        assert identical(before[other], run.adapters.weights(other))
        assert not identical(before[role], run.adapters.weights(role))


@pytest.mark.slow
def test_an_adapter_keeps_its_adam_state_from_phase_to_phase(migrating, both, tmp_path):
    run = after_sft(migrating, both(rounds=3), tmp_path / "run")
    for role in ("lead", "auditor", "lead", "lead"):
        GrpoStage(run, role, role).train(run.plan.take_groups())
    steps = {r: {int(v) for k, v in run.adam[r].items() if k.endswith(".step")} for r in ROLES}
    assert steps == {"lead": {3}, "auditor": {1}}


def test_the_kl_reference_is_the_roles_own_sft_adapter(migrating, both, tmp_path, monkeypatch):
    run = after_sft(
        migrating, both(kl_weight=0.1, sft_learning_rate=1e-2, rounds=3), tmp_path / "run"
    )
    references, log_probs = [], TreeBatch.log_probs

    def watched(tree, model, temperature):
        found = log_probs(tree, model, temperature)
        references.extend([] if torch.is_grad_enabled() else [(tree, found)])
        return found

    monkeypatch.setattr(TreeBatch, "log_probs", watched)

    def gap(model):
        tree, reference = references[-1]
        # With gradients, it would reuse the step's products.
        with torch.no_grad(), tree_mode(model):
            return (log_probs(tree, model) - reference).abs().max()

    for role, other in (ROLES, ROLES[::-1]):
        # By the second phase, the role's weights have left its SFT adapter behind.
        for _ in range(2):
            GrpoStage(run, role, role).train(run.plan.take_groups())
        run.adapters.add("warm", run.after_sft[role])
        for name, is_reference in (("warm", True), (role, False), (other, False)):
            with run.adapters.using(name) as model:
                assert (gap(model) < 1e-3) == is_reference
        with model.disable_adapter():
            assert gap(model) > 1e-3
    assert list(model.peft_config) == ["default"]


@pytest.mark.slow
def test_a_run_of_both_roles_saves_adapters_that_play_alone(migrating, both, cli, tmp_path):
    folder = train(migrating, both(), tmp_path / "run")
    assert [(row["role"], row.get("round")) for row in folder.metrics("grpo")] == [
        ("lead", None),
        ("auditor", None),
        ("lead", 1),
        ("auditor", 1),
    ]
    episodes = list(map(json.loads, (folder.path / "episodes.jsonl").read_text().splitlines()))
    for row in folder.metrics("grpo"):
        mine = [
            e for e in episodes if (e.get("trained_role"), e["step"]) == (row["role"], row["step"])
        ]
        assert row["mean_reward"] == pytest.approx(sum(e["returns"][row["role"]] for e in mine) / 4)
    assert list(folder.other_evaluations()) == ["final-auditor", "final-lead", "final-validation"]
    assert "Turns to completion" in (folder.path / "report.md").read_text()

    name, final = both().model, folder.evaluations()["final"]
    for role in ROLES:
        base, tokenizer = load_model(name)
        alone = LocalPolicy(PeftModel.from_pretrained(base, folder.adapter(role)), tokenizer)
        turns = [turn for turn in final.episodes[0].turns if turn.role == role]
        replies = alone.generate([Request(role, turn.messages, 4, None) for turn in turns])
        assert [reply.text for reply in replies] == [turn.reply for turn in turns]

    adapters = [f"--adapter={role}={folder.adapter(role)}" for role in ROLES]
    flags = ["--role=all", "--episodes=2", "--option=max_turns=4", f"--policy=hf:{name}", *adapters]
    cli("eval", "migrate", "--env-url", migrating.url, *flags, "-o", tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())["episodes"]
    assert [e["turns"] for e in again] == [e.model_dump()["turns"] for e in final.episodes]


@pytest.mark.slow
def test_an_unrewarded_role_is_never_trained(serving, settings, tmp_path):
    game = SupportGame()
    game.reply_tokens = {"customer": 4, "agent": 4}
    with serving(game) as url:
        with pytest.raises(UsageError, match="customer is never rewarded"):
            train(Space(url), settings(game="support", role="customer"), tmp_path / "run")
        folder = train(
            Space(url), settings(game="support", role="all", grpo_steps=1), tmp_path / "run"
        )
    assert [path.name for path in (folder.path / "adapters").iterdir()] == ["agent"]
    assert "| intent accuracy |" in (folder.path / "report.md").read_text()


def test_an_adapter_for_another_model_of_the_same_shape_is_refused(tiny_model, tmp_path):
    model, tokenizer = load_model(tiny_model)
    for name in ("copy", "other"):
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
        model.lm_head.weight.data += 1
    adapted = get_peft_model(load_model(tiny_model)[0], LoraConfig(target_modules="all-linear"))
    adapted.save_pretrained(tmp_path / "adapter")
    adapters = {"lead": str(tmp_path / "adapter")}
    assert load_adapters(load_model(str(tmp_path / "copy"))[0], adapters).active_adapter == "lead"
    with pytest.raises(UsageError, match=f"was made for {tiny_model}, not .*other"):
        load_adapters(load_model(str(tmp_path / "other"))[0], adapters)
    assert _are_different("team/model-base", "team/model-instruct")


@pytest.mark.slow
def test_self_play_trains_the_solver_on_the_proposers_own_bugs(
    game, serving, settings, tmp_path, monkeypatch
):
    """A reply of even length is read as a real bug, or as the right fix."""
    respond = DebugMatch.respond

    def generous(match, reply):
        if len(reply) % 2 == 0 and "def " not in reply:
            reply = match.teach(None)
        return respond(match, reply)

    def given(game, task_id, options):
        function, _ = game._bank.get(task_id)
        return game._planted(task_id, function, options.seed, None)

    monkeypatch.setattr(DebugMatch, "respond", generous)
    monkeypatch.setattr(type(game), "_given", given)
    monkeypatch.setattr(game, "reply_tokens", {"proposer": 4, "solver": 4})
    small = {"role": "all", "sft_steps": 1, "grpo_steps": 1, "trial_rollouts": 4, "rounds": 2}
    with serving(game) as url:
        folder = train(Space(url), settings(**small), tmp_path / "run")
    episodes = list(map(json.loads, (folder.path / "episodes.jsonl").read_text().splitlines()))

    def played(stage, role, number):
        wanted = (stage, role, number)
        return [
            e for e in episodes if (e["stage"], e.get("trained_role"), e.get("round")) == wanted
        ]

    for row, step in zip(folder.metrics("round"), folder.metrics("grpo")[::2], strict=True):
        proposed = played("grpo", "proposer", row["round"])
        valid = [e for e in proposed if e["success"]["proposer"]]
        bugs = {(e["task_id"], e["turns"][0]["reply"]) for e in valid}
        solved, control = (played(stage, "solver", row["round"]) for stage in ("grpo", "control"))
        assert solved and {(e["task_id"], e["options"]["bug"]) for e in solved} <= bugs
        assert [e["task_id"] for e in control] == [e["task_id"] for e in solved]
        assert not any("bug" in e["options"] for e in control)
        assert row["valid_share"] == len(valid) / len(proposed)
        assert sum(row["spread"]["bug_family"].values()) == len(valid)
        assert step["max_reward"] in [pytest.approx(teaching_factor(n / 4)) for n in range(3)]
    assert list(folder.other_evaluations()) == ["control", "final-proposer", "sft-proposer"]
    assert (
        folder.other_evaluations()["final-proposer"].policies["solver"]["adapter"] == "first round"
    )
    assert "Self-play less the control" in (folder.path / "report.md").read_text()
    assert [teaching_factor(rate) for rate in (0, 0.5, 1)] == [0.3, 1, 0.3]


@pytest.mark.slow
def test_self_play_stops_if_the_solver_can_play_none_of_the_bugs(
    game, serving, settings, tmp_path, monkeypatch
):
    """The proposer is paid for the teacher's bug, and the solver is handed its nonsense."""
    respond = DebugMatch.respond
    monkeypatch.setattr(DebugMatch, "respond", lambda match, _: respond(match, match.teach(None)))
    monkeypatch.setattr(game, "reply_tokens", {"proposer": 4, "solver": 4})
    small = {"role": "all", "sft_steps": 0, "grpo_steps": 1, "trial_rollouts": 2, "rounds": 1}
    with serving(game) as url, pytest.raises(SparringError, match=r"no valid task .*option 'bug'"):
        train(Space(url), settings(**small), tmp_path / "run")
