"""No command passes off another job's result, and none stores a credential."""

import json
import shutil

import chat_endpoint as endpoints
import pytest
import toy

from sparring.server.games.debug.game import DebugGame
from sparring.training import Evaluation, RunFolder


@pytest.fixture
def lights(serving, tmp_path, monkeypatch):
    """The flags that name a server of the toy games."""
    monkeypatch.chdir(tmp_path)
    with serving([toy.LightsGame(), toy.TaughtLightsGame()]) as url:
        yield ["--env-url", url]


@pytest.fixture
def two_endpoints(chat_endpoint):
    with endpoints.running() as other:
        chat_endpoint.answer, other.answer = (lambda _: "stop"), (lambda _: "no")
        yield chat_endpoint, other


def refused(result, cause):
    status, out, err = result
    return status == 2 and not out and cause in err


@pytest.mark.parametrize("verb", ["eval", "collect"])
def test_a_finished_output_resumes_only_as_the_same_job(cli, lights, two_endpoints, verb):
    first, other = two_endpoints
    command = [verb, "taught", *lights, "--episodes=4", "--policy=openai:m", "--json", "-o", "out"]
    command += ["--base-url", first.url, "--resume"]
    status, printed, _ = cli(*command)
    assert status == 0 and cli(*command, "--concurrency=1", "--timeout=9")[:2] == (0, printed)
    for flag, cause in {
        "--episodes=100": "episodes was 4, and is now 100",
        "--seed=1": "seed was 0",
        "--option=max_turns=2": "options.max_turns was unset",
        "--temperature=1": "policies.driver.temperature was 0.0",
        "--request-field=effort=low": "request_fields",
        f"--base-url={other.url}": "add --same-model",
        "--split=train" if verb == "eval" else "--only-successes": "and is now",
    }.items():
        assert refused(cli(*command, flag), cause), flag
    assert cli(*command, "--base-url", other.url, "--same-model")[:2] == (0, printed)
    assert (len(first.requests), len(other.requests)) == (4, 0)


def test_an_output_that_is_not_the_jobs_own_is_refused(cli, lights, root, tmp_path):
    shutil.copy(root / "tests/fixtures/version-1/scored.json", "old.json")
    common = ["taught", *lights, "--episodes=2", "--policy=teacher", "--resume", "-o"]
    assert refused(cli("eval", *common, "old.json"), "does not record which job")
    assert refused(cli("collect", *common, "old.json"), "does not say which job")
    assert cli("collect", *common, "rows.jsonl")[0] == 0
    (tmp_path / "rows.jsonl").write_text("{}\n")
    assert refused(cli("collect", *common, "rows.jsonl"), "has changed since")


def test_an_unfinished_job_moves_to_another_endpoint_only_on_the_users_word(
    cli, lights, two_endpoints, tmp_path
):
    first, other = two_endpoints
    first.answer = lambda _: "stop" if len(first.requests) < 3 else 400
    command = ["eval", "lights", *lights, "--episodes=4", "--policy=openai:m", "--concurrency=1"]
    command += ["-o", "out.json", "--resume", "--base-url"]
    assert cli(*command, first.url)[0] == 1
    assert refused(cli(*command, other.url), f"endpoint was '{first.url}'")
    assert cli(*command, other.url, "--same-model")[0] == 0 and len(other.requests) == 2
    job = Evaluation.load(tmp_path / "out.json").job
    assert (job["endpoint"], job["earlier_endpoints"]) == (other.url, [first.url])


def test_a_file_is_known_by_its_rows(cli, chat_endpoint, tmp_path):
    chat_endpoint.answer = lambda _: "42"
    command = ["eval", file := tmp_path / "test.jsonl", "--policy=openai:m", "--resume"]
    command += ["--base-url", chat_endpoint.url, "-o", tmp_path / "out.json"]
    row = {"messages": [{"role": "user", "content": "6 * 7?"}]}
    file.write_text(json.dumps(row | {"expected": "42"}))
    assert cli(*command)[0] == cli(*command)[0] == 0
    file.write_text(json.dumps(row | {"expected": "43"}))
    assert refused(cli(*command), "tasks was") and len(chat_endpoint.requests) == 1


def test_compare_gives_no_verdict_across_an_option_unless_it_is_named(cli, lights):
    for turns in (1, 2):
        flags = ["--policy=teacher", "--episodes=3", f"--option=max_turns={turns}"]
        assert cli("eval", "taught", *lights, *flags, "-o", f"{turns}.json")[0] == 0
    for flags in ([], ["--across=rules"]):
        assert refused(cli("compare", "1.json", "2.json", *flags), "--across max_turns")
    status, out, _ = cli("compare", "1.json", "2.json", "--across=max_turns")
    assert status == 0 and "max_turns was 1, and is now 2" in out and "Next" not in out


def test_no_credential_is_stored(cli, lights, chat_endpoint, tmp_path):
    chat_endpoint.answer = lambda _: "stop" if len(chat_endpoint.requests) % 2 else 400
    url = chat_endpoint.url.replace("://", "://me:hunter2hunter2@")
    flags = ["--policy=openai:m", "--base-url", url, "--request-field=api_key=hunter3hunter3"]
    said = ""
    for verb in ("eval", "collect"):
        command = [verb, "lights", *lights, "--episodes=4", "--concurrency=1", *flags, "-o", verb]
        said += str(cli(*command)) + str(cli(*command, "--resume", "--request-field=a=1"))
    names = {"eval", "eval.progress", "collect", "collect.progress", "collect.job"}
    assert {file.name for file in tmp_path.iterdir()} == names
    assert "hunter" not in said + "".join(file.read_text() for file in tmp_path.iterdir())


class Killed(BaseException):
    pass


@pytest.fixture
def stopping(cli, monkeypatch):
    """Runs a command until it has logged a row of this stage."""

    def run(stage, *command):
        log_metrics = RunFolder.log_metrics

        def logging(folder, name, **metrics):
            log_metrics(folder, name, **metrics)
            if name == stage:
                raise Killed

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(RunFolder, "log_metrics", logging)
            cli(*command)

    return run


SMALL = ["--set=sft_steps=1", "--set=grpo_steps=1", "--set=eval_episodes=2", "--set=group_size=4"]


@pytest.mark.slow
def test_a_run_resumes_with_other_sizes_but_as_no_other_job(cli, lights, stopping, tmp_path):
    toy.save_model("model")
    command = ["train", "taught", *lights, "--model=model", *SMALL, "-o", "run", "--resume"]
    stopping("grpo", *command, "--seed=3", "--set=validations=0")
    sizes = {"micro_batch": 2, "checkpoint_every": 5, "vllm_context_tokens": 99}
    for _ in ("unfinished", "finished"):
        assert refused(cli(*command, "--seed=0"), "seed was 3, and is now 0")
        assert refused(cli(*command, "--preset=cpu-grpo"), "preset was 'cpu'")
        with (template := tmp_path / "model/chat_template.jinja").open("a") as file:
            file.write(" ")
        assert refused(cli(*command), "model_weights was")
        template.write_text(toy.TEMPLATE)
        assert cli(*command, *(f"--set={k}={v}" for k, v in sizes.items()))[0] == 0
    assert RunFolder(tmp_path / "run").settings().items() > sizes.items()

    scoring = ["eval", "taught", *lights, "--episodes=2", "--policy=hf:model", "--resume", "-o"]
    assert cli(*scoring, "base.json")[0] == cli(*scoring, "new.json", "--adapter=run")[0] == 0
    assert refused(cli(*scoring, "base.json", "--adapter=run"), "adapter was unset")
    assert cli(*command[:-1], "--force", "--set=validations=0")[0] == 0
    assert refused(cli(*scoring, "new.json", "--adapter=run"), "adapter_weights.driver was")


@pytest.mark.parametrize("rewritten", ["train", "test"])
def test_a_run_does_not_resume_on_rewritten_functions(
    cli, load, serving, stopping, tiny_model, tmp_path, monkeypatch, rewritten
):
    def rows(**factors):
        code = "def f(x: int) -> int:\n    return {} * x + 1"
        return [
            {"task_id": split, "entry_point": "f", "code": code.format(factor), "split": split}
            for split, factor in ({"train": 3, "test": 5} | factors).items()
        ]

    command = ["train", "debug", "--model", tiny_model, *SMALL, "--set=max_reply_tokens=2"]
    command += ["-o", tmp_path / "run", "--resume", "--env-url"]
    with serving(DebugGame(load("tasks.jsonl", rows()))) as url:
        stopping("eval", *command, url)
    with serving(DebugGame(load("tasks.jsonl", rows(**{rewritten: 7})))) as url:
        assert refused(cli(*command, url), "tasks was")


def test_prompt_tuning_knows_its_endpoint(cli, url, two_endpoints, stopping, tmp_path):
    first, other = two_endpoints
    command = ["tune-prompt", "--method=gepa", "--policy=openai:a", "--writer=openai:w"]
    command += ["--steps=0", "--set=validation_episodes=1", "--set=test_episodes=1"]
    command += ["--option=max_turns=1", "--env-url", url, "-o", tmp_path, "--resume", "--base-url"]
    stopping("validation", *command, first.url, "--seed=1")
    assert refused(cli(*command, other.url), "add --same-model")
    assert refused(cli(*command, first.url, "--seed=0"), "seed was 1")
    assert cli(*command, other.url, "--same-model")[0] == 0


def test_the_answer_key_is_asked_for_first_and_only_where_it_is_needed(
    cli, url, tiny_model, chat_endpoint, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPARRING_ANSWER_KEY", "")
    monkeypatch.chdir(tmp_path)
    chat_endpoint.answer = lambda _: "no"
    model = ["--policy=openai:m", "--base-url", chat_endpoint.url, "--episodes=1"]
    training = ["--model", tiny_model, *SMALL, "--set=max_reply_tokens=2"]

    def run(verb, *flags):
        return cli(verb, "debug", "--env-url", url, *flags, "-o", verb)

    for command in (
        ["eval", "--policy=scripted"],
        ["eval", *model, "--role=proposer"],
        ["train", *training, "--role=all", "--push=team/adapter"],
    ):
        assert refused(run(*command), "SPARRING_ANSWER_KEY")
        assert not (chat_endpoint.requests or list(tmp_path.iterdir()))
    for command in (["eval", *model], ["collect", "--episodes=1"], ["train", *training]):
        assert run(*command)[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("writer", "error"),
    [
        ("torch.save", RuntimeError("unexpected pos 64 vs 0")),
        ("matplotlib.figure.Figure.savefig", OSError(28, "No space left on device")),
        ("os.fsync", OSError(28, "No space left on device")),
    ],
)
def test_a_full_disk_is_named_and_the_run_goes_on_later(
    cli, lights, tmp_path, monkeypatch, writer, error
):
    def full(*_, **__):
        raise error

    toy.save_model("model")
    command = ["train", "taught", *lights, "--model=model", *SMALL, "--set=grpo_steps=2"]
    command += ["--set=validations=0", "-o", "run", "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr(writer, full)
        status, _, err = cli(*command)
    assert status == 1 and "cannot write run/" in err and not list(tmp_path.rglob("*.partial"))
    assert cli(*command)[0] == 0
