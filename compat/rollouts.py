"""The released way to hand episodes to TRL: a `rollout_func` with one row for each episode."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparring.client.policies.base import Policy, Reply, Request
from sparring.client.policies.local import LocalPolicy, prompt_ids
from sparring.client.space import Space
from sparring.models import Episode, Message
from sparring.training import processes
from sparring.training.algorithms.rollouts import GroupPlayer, Scaling
from sparring.training.algorithms.samplers import FixedSampler, Reset
from sparring.training.algorithms.trajectories import Group, rollout_metrics
from sparring.training.settings import Settings

_PROBE = "SPARRING-REPLY"


@dataclass
class Transcript:
    """One role's side of an episode as one sequence. `mask` is 1 for the model's own tokens."""

    prompt: list[int] = field(default_factory=list)
    completion: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    _messages_seen: int = 0

    def read(self, tokenizer: Any, messages: list[Message], stop_ids: Collection[int]) -> list[int]:
        if not self.prompt:
            self.prompt = prompt_ids(tokenizer, messages)
        else:
            chat = [{"role": "user", "content": "."}, {"role": "assistant", "content": _PROBE}]
            chat += messages[self._messages_seen + 1 :]
            text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
            added = tokenizer.encode(text.partition(_PROBE)[2], add_special_tokens=False)
            if self.completion[-1] in stop_ids and added[0] in stop_ids:
                del added[0]
            self.completion += added
            self.mask += [0] * len(added)
        self._messages_seen = len(messages)
        return self.prompt + self.completion

    def write(self, token_ids: Sequence[int]) -> None:
        self.completion += token_ids
        self.mask += [1] * len(token_ids)


def complete(engine: Any, tokenizer: Any, prompts: Sequence[list[int]]) -> list[Reply]:
    written = engine.generate(prompts=list(prompts), images=None, num_generations=1)[1]
    return [
        Reply(tokenizer.decode(tokens, skip_special_tokens=True), prompt, list(tokens))
        for prompt, tokens in zip(prompts, written, strict=True)
    ]


@dataclass
class Rollouts:
    """Its prompts are reset options as JSON, repeated for each group."""

    space: Space
    settings: Settings
    policy: LocalPolicy
    episodes: list[Episode] = field(default_factory=list)
    partners: Mapping[str, Policy] = field(default_factory=dict)
    sampler: FixedSampler = field(default_factory=FixedSampler)
    scaling: Scaling | None = None
    _transcripts: dict[int, Transcript] = field(default_factory=dict)
    _groups: list[Group] = field(default_factory=list)
    _engine: Any = None

    def __post_init__(self) -> None:
        self._player = GroupPlayer(
            self.space, self.settings, [], self.partners, self.sampler, self.scaling
        )

    def group_size(self, reset: Reset) -> int:
        return self._player.group_size(reset)

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        tokenizer, stop_ids = self.policy.tokenizer, self.policy.stop_ids()
        transcripts = [self._transcripts.setdefault(id(r.episode), Transcript()) for r in requests]
        pairs = zip(transcripts, requests, strict=True)
        prompts = [transcript.read(tokenizer, r.messages, stop_ids) for transcript, r in pairs]
        if self._engine:
            replies = complete(self._engine, tokenizer, prompts)
        else:
            replies = self.policy.complete(requests, prompts)
        for transcript, reply in zip(transcripts, replies, strict=True):
            transcript.write(reply.token_ids)
        return replies

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        self._engine = trainer.vllm_generation if self.settings.vllm else None
        self._transcripts, prompts = {}, processes.gathered(prompts)
        size = len(prompts) // self.settings.groups_per_step
        self._groups = self._player.play(list(map(json.loads, prompts[::size])), self)
        self.episodes = [t.episode for group in self._groups for t in group if t.episode]
        stop = [self.policy.tokenizer.eos_token_id]
        rows: list[tuple[list[int], list[int], list[int], float | None]] = []
        for group in self._groups:
            for trajectory in [*group, *[None] * (size - len(group))]:
                if trajectory is None or not trajectory.replies:
                    rows.append((stop, stop, [0], None))
                    continue
                (whole,), paid = trajectory.sequences(), trajectory.reward
                start = whole.mask.index(True)
                mask = [int(own and paid is not None) for own in whole.mask[start:]]
                rows.append((list(whole.tokens[:start]), list(whole.tokens[start:]), mask, paid))
        names = ("prompt_ids", "completion_ids", "env_mask", "episode_return")
        columns = map(list, zip(*processes.own_part(rows), strict=True))
        return dict(zip(names, columns, strict=True)) | {"logprobs": None}

    def metrics(self) -> dict[str, Any]:
        return rollout_metrics(self._groups, self.settings.role)
