"""Adds the teacher's conversations to the prompt, and searches for the set that helps most.

It needs no writer. A small agent follows an example where it would overlook an instruction.
"""

from random import Random

from sparring.client.tasks import draw_episodes
from sparring.errors import UsageError
from sparring.training.prompts.arena import Arena
from sparring.training.prompts.report import conversation

_TEACHER_EPISODES = 48
_OPENING, _CLOSING = "An example of a good call:", "The real call follows."


class ExampleChooser:
    """The first step draws whole sets. Later ones replace one example of the best set so far."""

    def __init__(self, arena: Arena) -> None:
        self._arena, game, seed = arena, arena.game, arena.settings.seed
        if not game.has_teacher:
            raise UsageError(f"{game.name} has no teacher to give examples: use --method gepa")
        resets = draw_episodes(
            arena.space, game.name, "train", _TEACHER_EPISODES, seed + 1, arena.options
        )
        # A prompt is not scored on a customer whose call it quotes, unless there are no others.
        scored_on = {reset["task_id"] for reset in arena.training}
        resets = [reset for reset in resets if reset["task_id"] not in scored_on] or resets
        played = arena.space.episodes(game.name, "teacher", resets)
        talks = dict.fromkeys(conversation(e) for e in played if e.success.get(arena.role))
        self._examples = [talk for talk in talks if self._fits([talk])]
        if not self._examples:
            raise UsageError(
                f"no call that the teacher won fits in {arena.max_chars:,} characters, beside the "
                "starting prompt: shorten that, or raise max_turns"
            )
        self._rng = Random(seed)

    def _prompt(self, examples: list[str]) -> str:
        shown = [f"{_OPENING}\n{example}" for example in examples]
        return "\n\n".join([self._arena.start, *shown, _CLOSING])

    def _fits(self, examples: list[str]) -> bool:
        return len(self._prompt(examples)) <= self._arena.max_chars

    def _variant(self, examples: list[str]) -> list[str]:
        """All but one of them, and as many others as then fit."""
        chosen = self._rng.sample(examples, max(len(examples) - 1, 0))
        for other in self._rng.sample(self._examples, len(self._examples)):
            if other not in examples and self._fits([*chosen, other]):
                chosen.append(other)
        return chosen

    def optimise(self) -> None:
        arena, settings = self._arena, self._arena.settings
        arena.validate(arena.start, 0)
        best: list[str] = []
        best_reward = float("-inf")
        cost = settings.candidates * settings.customers + settings.validation_episodes
        while arena.step < settings.steps and arena.affords(cost):
            sets = [self._variant(best) for _ in range(settings.candidates)]
            customers = arena.training[arena.step * settings.customers :][: settings.customers]
            trials = arena.compare(list(map(self._prompt, sets)), customers)
            examples, winner = max(zip(sets, trials, strict=True), key=lambda pair: pair[1].reward)
            arena.record_step(trials, winner)
            if (reward := arena.validate(winner.prompt, arena.step).reward) > best_reward:
                best, best_reward = examples, reward
