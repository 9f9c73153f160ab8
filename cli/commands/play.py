import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import SparringError, UsageError

if TYPE_CHECKING:
    from sparring.client.policies.base import Failure, Policy, Reply, Request


def _typed_reply() -> str:
    print("Your reply, ended by a line with only a dot, or by Ctrl-D:", file=sys.stderr)
    lines = []
    for line in sys.stdin:
        if line.strip() == ".":
            break
        lines.append(line)
    else:
        if not lines:
            raise UsageError("the input ended before the episode did")
    return "".join(lines)


class _ShownPolicy:
    """Shows one role's side of the episode as it happens. With no policy, a person replies."""

    def __init__(self, label: str, policy: "Policy | None", quiet: bool) -> None:
        self._label, self._policy, self._quiet = label, policy, quiet

    def generate(self, requests: "Sequence[Request]") -> "Sequence[Reply | Failure]":
        from sparring.client.inference.tool_formats import as_plain_chat
        from sparring.client.policies.base import Reply

        (request,) = requests
        is_first = all(turn.role != request.role for turn in request.episode.turns)
        shown = request.messages
        if request.tools and is_first:
            shown = as_plain_chat(shown, request.tools)
        prompt = "\n".join(m["content"] for m in shown[0 if is_first else -1 :])
        with redirect_stdout(sys.stderr) if self._quiet else nullcontext():
            output.print_message(f"to the {request.role}", prompt)
            (reply,) = self._policy.generate(requests) if self._policy else [Reply(_typed_reply())]
            if self._policy and isinstance(reply, Reply):
                output.print_message(f"{request.role}: {self._label}", reply.move)
        return [reply]


def play(
    game: flags.Game,
    policy: flags.Policies = None,
    adapter: flags.Adapters = None,
    temperature: flags.Temperatures = None,
    max_tokens: flags.MaxTokens = None,
    base_url: flags.BaseUrl = None,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    role: flags.Role = None,
    difficulty: flags.Difficulty = None,
    seed: Annotated[int | None, Option(min=0, help="Chooses the task and its episode.")] = None,
    option: flags.ResetOptions = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    as_json: flags.Json = False,
) -> None:
    """Play one episode in the terminal. You take each role that has no --policy."""
    with connect(env_url, tasks, wait) as space:
        from sparring.client.policies.specs import make_policies
        from sparring.client.rollout import play_episodes

        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        resolved = space.reset(game, {"seed": seed, **options})
        roles = flags.roles_in_play(info, options)
        specs = flags.policy_specs(roles, policy, adapter, temperature, max_tokens)
        policies = make_policies(space, info, specs, base_url, resolved["seed"])
        shown = {
            name: _ShownPolicy(
                specs[name].policy if name in specs else "you", policies.get(name), as_json
            )
            for name in roles
        }
        (episode,) = play_episodes(space, game, [resolved], shown)
        if not episode.scored:
            raise SparringError(f"the episode is unscored: {episode.error}")
        if as_json:
            output.print_json(episode.model_dump())
            return
        output.print_result(episode)
        output.say(
            f"To play it again: --option task_id={episode.task_id} --seed {resolved['seed']}"
        )
