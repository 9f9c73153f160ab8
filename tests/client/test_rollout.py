import pytest

from sparring import Space, TaskInfo, UsageError, play_episodes
from sparring.client.policies.base import Reply
from sparring.client.policies.endpoint import EndpointPolicy
from sparring.client.policies.specs import BuiltInPolicy
from sparring.client.tasks import TaskFilter, draw_episodes
from sparring.server.games.debug.rules import DebugMatch
from sparring.server.http.limits import Access

RESETS = [{"seed": seed, "max_turns": 2} for seed in range(5)]


def test_prompts_are_batched_and_episodes_keep_their_order(space):
    batches = []

    class Silent:
        def generate(self, requests):
            batches.append(len(requests))
            return [Reply("")] * len(requests)

    episodes = play_episodes(space, "debug", RESETS, {"solver": Silent()}, concurrency=3)
    assert batches == [3, 3, 2, 2]
    assert [episode.options["seed"] for episode in episodes] == list(range(5))


def test_a_player_plays_the_same_move_by_move_as_in_one_request(space):
    resets = [{**options, "role": "all"} for options in RESETS]
    policies = dict.fromkeys(["proposer", "solver"], BuiltInPolicy(space, "scripted"))
    assert play_episodes(space, "debug", resets, policies) == space.episodes(
        "debug", "scripted", resets
    )


def test_an_endpoint_is_retried(space, chat_endpoint):
    answers = iter([429, 500, "def reverse_string(s): return s[::-1]"])
    chat_endpoint.answer = lambda request: next(answers)
    policy = EndpointPolicy("m", chat_endpoint.url)
    (episode,) = play_episodes(space, "debug", [{"task_id": "reverse_string"}], {"solver": policy})
    assert episode.returns == {"solver": 1.0}


@pytest.mark.parametrize("answer", [401, 500, (200, {"choices": []})])
def test_a_failed_model_call_is_unscored_and_no_move(space, chat_endpoint, monkeypatch, answer):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    chat_endpoint.answer = lambda request: answer
    policy = EndpointPolicy("m", chat_endpoint.url)
    (episode,) = play_episodes(space, "debug", RESETS[:1], {"solver": policy})
    assert (episode.outcome, episode.turns, episode.returns) == ("unscored", [], {})
    assert chat_endpoint.url in episode.error
    assert "sk-secret" not in episode.error


def test_a_lost_server_is_unscored(game, serving):
    server = serving(game)

    class Unplugging:
        def generate(self, requests):
            server.__exit__(None, None, None)
            return [Reply("")] * len(requests)

    space = Space(server.__enter__(), wait_seconds=0.2)
    episodes = play_episodes(space, "debug", RESETS, {"solver": Unplugging()})
    assert {(episode.outcome, len(episode.turns)) for episode in episodes} == {("unscored", 0)}


def test_a_draw_is_seeded_distinct_and_holds_every_written_test_function(space):
    resets = draw_episodes(space, "debug", "test", 120)
    chosen = {reset["task_id"] for reset in resets}
    assert (
        resets
        == draw_episodes(space, "debug", "test", 120)
        != draw_episodes(space, "debug", "test", 120, 1)
    )
    assert len(chosen) == 120
    assert chosen <= {task.task_id for task in space.catalog("debug", split="test")}
    assert chosen >= {
        task.task_id for task in space.catalog("debug", split="test", source="builtin:written")
    }


def test_a_draw_passes_over_tasks_that_an_option_does_not_suit(space):
    resets = draw_episodes(space, "debug", "test", 5, options={"bug_family": "boolean"})
    assert [e.tags["bug_family"] for e in space.episodes("debug", "teacher", resets)] == [
        "boolean"
    ] * 5
    with pytest.raises(UsageError, match="bad option 'bug_family'"):
        draw_episodes(space, "debug", "test", 5, options={"bug_family": "typo"})


def test_a_task_that_has_gone_is_unscored_unless_strict(space):
    resets = [{"task_id": "gone"}, {"task_id": "gcd"}]
    teacher = {"solver": BuiltInPolicy(space, "teacher")}
    gone, kept = play_episodes(space, "debug", resets, teacher, strict=False)
    assert (gone.outcome, gone.returns, kept.outcome) == ("unscored", {}, "fixed")
    with pytest.raises(UsageError, match="unknown task_id"):
        play_episodes(space, "debug", resets, teacher)


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ("builtin", "builtin:written"),
        ("data/mine.jsonl", "mine.jsonl"),
        ("team/tasks", "hf://datasets/team/tasks"),
        ("hf://datasets/team/tasks@v2/data", "hf://datasets/team/tasks"),
    ],
)
def test_a_source_is_matched_as_users_write_it(given, source):
    task = TaskInfo(task_id="lib/is_odd", split="train", difficulty="easy", source=source, tags={})
    assert TaskFilter((given,), ("is_odd",)).keeps(task)
    assert not TaskFilter((given,), ("odd",)).keeps(task)
    assert not TaskFilter((f"{given[:4]}x",)).keeps(task)


class Alternating:
    """Gives one of two wrong replies, by the rollout's place in the batch and the turn."""

    def generate(self, requests):
        return [Reply(f"no {at >> len(r.episode.turns) & 1}") for at, r in enumerate(requests)]


@pytest.mark.parametrize("max_connections", [None, 1])
def test_equal_replies_are_graded_once_and_each_episode_is_its_own(
    game, serving, monkeypatch, max_connections
):
    graded, respond = [], DebugMatch.respond
    monkeypatch.setattr(DebugMatch, "respond", lambda m, r: graded.append(r) or respond(m, r))
    with serving(game, access=Access(max_connections=max_connections)) as url:
        space, reset = Space(url), {"task_id": "gcd", "max_turns": 1}
        episodes = play_episodes(space, "debug", [reset] * 16, {"solver": Alternating()})
        assert sorted(graded) == ["no 0", "no 1"]
        assert [e.turns[0].reply for e in episodes] == ["no 0", "no 1"] * 8
        longer = [reset | {"max_turns": 3}] * 8
        episodes = play_episodes(space, "debug", longer, {"solver": Alternating()})
        unseeded = play_episodes(space, "debug", [{"max_turns": 1}] * 3, {"solver": Alternating()})
    said = [[turn.reply for turn in episode.turns] for episode in episodes]
    heard = [[m["content"] for m in e.turns[-1].messages[2::2]] for e in episodes]
    assert len(set(map(tuple, said))) >= 4 and heard == [replies[:2] for replies in said]
    assert len({episode.options["seed"] for episode in unseeded}) == 3
