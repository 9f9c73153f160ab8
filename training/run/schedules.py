"""The order in which roles are trained and measured: alone, together, or in self-play."""

import logging
from collections import Counter
from itertools import cycle, islice
from statistics import fmean

from sparring.client.tasks import Reset
from sparring.errors import SparringError
from sparring.models import Episode, SetsTask
from sparring.training.run.stages import GrpoStage, Validation
from sparring.training.run.state import Run

# The share of a valid task's reward that is earned even if it teaches nothing.
FLOOR = 0.3

_FROZEN, _CONTROL = "first round", "control"
# The options of the setter's episode that the solver's shares.
_KEPT = ("task_id", "seed", "max_turns", "tools")
_log = logging.getLogger(__name__)


class Alone:
    """One role, with scripts in the others. `headline_roles` play the main evaluations."""

    def __init__(self, run: Run) -> None:
        self.run, self.headline_roles = run, run.roles
        self.validations: list[Validation] = []

    def evaluate(self, stage: str) -> None:
        self.run.evaluate(stage, {role: role for role in self.headline_roles})

    def _validate(self, *teams: dict[str, str]) -> None:
        """From here on, these teams are validated. Each gives its roles' adapters."""
        self.validations = [Validation(self.run, team) for team in teams]
        self._check_validations()

    def _check_validations(self) -> None:
        for validation in self.validations:
            validation.check(validation.steps_so_far())

    def reinforce(self) -> None:
        run = self.run
        self._validate(*({role: role} for role in run.roles))
        for role, validation in zip(run.roles, self.validations, strict=True):
            GrpoStage(run, role, role, validation=validation).train(run.plan.take_groups())

    def keep_best(self) -> None:
        for validation in self.validations:
            validation.keep_best()


class Together(Alone):
    """Each role in turn with scripted partners, then with the others' current adapters."""

    def evaluate(self, stage: str) -> None:
        super().evaluate(stage)
        run = self.run
        if stage == "final":
            for role in run.roles:
                run.evaluate(f"final-{role}", {role: role})
            if run.settings.eval_split == "test" and run.game.tasks["validation"]:
                team = {role: role for role in run.roles}
                run.evaluate("final-validation", team, split="validation")

    def reinforce(self) -> None:
        run = self.run
        self._validate({role: role for role in run.roles})
        for role in run.roles:
            GrpoStage(run, role, role).train(run.plan.take_groups())
        for number in range(1, run.settings.rounds + 1):
            for role in run.roles:
                # A greedy partner adds no luck of its own to a group's rewards.
                partners = {other: run.policy(other, other) for other in run.roles if other != role}
                stage = GrpoStage(run, role, role, {"round": number})
                stage.train(run.plan.take_groups(), partners)
            self._check_validations()


def learnability(success_rate: float) -> float:
    """1 where the policy succeeds half of the time, and 0 where it always or never does."""
    return 4 * success_rate * (1 - success_rate)


def teaching_factor(success_rate: float) -> float:
    return FLOOR + (1 - FLOOR) * learnability(success_rate)


class SelfPlay(Alone):
    """In each round the setter is trained, and then the solver, on the tasks that were just set."""

    def __init__(self, run: Run, link: SetsTask) -> None:
        super().__init__(run)
        self._setter, self._solver, self._option = link.role, link.for_role, link.option
        self._link, self.headline_roles = link, [self._solver]
        # This round's valid tasks, by task and reply, each with the solver's success rate on it.
        self._set: dict[str, tuple[Reset, float]] = {}

    def evaluate(self, stage: str) -> None:
        """Both sides move, so each meets a frozen opponent: a script, or the first solver."""
        super().evaluate(stage)
        run, setter, solver = self.run, self._setter, self._solver
        run.adapters.add(_FROZEN, run.after_sft[solver])
        run.evaluate(f"{stage}-{setter}", {setter: setter, solver: _FROZEN}, setter)
        if stage == "final" and run.settings.control and run.settings.grpo_steps:
            run.evaluate(_CONTROL, {solver: _CONTROL})

    def _key(self, episode: Episode) -> str | None:
        """None unless the setter gave a valid task."""
        if not episode.success.get(self._setter):
            return None
        return f"{episode.task_id}\n{episode.task_set(self._link)}"

    def _try_out(self, episodes: list[Episode]) -> None:
        run, size = self.run, self.run.settings.trial_rollouts
        new = {
            key: {name: episode.options[name] for name in _KEPT if name in episode.options}
            | {"role": self._solver, self._option: episode.task_set(self._link)}
            for episode in episodes
            if (key := self._key(episode)) and key not in self._set
        }
        trials = run.play(
            [reset for reset in new.values() for _ in range(size)],
            {self._solver: run.policy(self._solver, self._solver, run.settings.temperature)},
        )
        if trials and not any(trial.scored for trial in trials):
            raise SparringError(
                f"no valid task of the {self._setter} was played: {trials[0].error}"
            )
        for at, (key, reset) in enumerate(new.items()):
            group = [trial for trial in trials[at * size : (at + 1) * size] if trial.scored]
            if group:
                self._set[key] = reset, fmean(trial.success[self._solver] for trial in group)

    def _scaling(self, episodes: list[Episode]) -> list[float | None]:
        self._try_out(episodes)
        factors = {key: teaching_factor(rate) for key, (_, rate) in self._set.items()}
        return [factors.get(key) if (key := self._key(episode)) else 1.0 for episode in episodes]

    def _record(self, number: int, proposed: list[Episode], solved: list[Episode]) -> None:
        scored = [episode for episode in proposed if episode.scored]
        valid = [episode for episode in scored if self._key(episode)]
        # A tag that the catalogue lacks describes what was set, as a bug's family does.
        listed = {
            "source",
            "split",
            "difficulty",
            *self.run.space.catalog(self.run.game.name)[0].tags,
        }
        tags = {tag for episode in valid for tag in episode.tags} - listed
        rates = [rate for _, rate in self._set.values()]
        self.run.log(
            "round",
            self._setter,
            round=number,
            proposals=len(scored),
            valid_share=len(valid) / len(scored),
            distinct=len(rates),
            spread={
                tag: Counter(e.tags[tag] for e in valid if tag in e.tags) for tag in sorted(tags)
            },
            solver_success=fmean(rates) if rates else None,
            mixed_share=fmean(0 < rate < 1 for rate in rates) if rates else None,
            solver_rollouts=len(solved),
        )

    def reinforce(self) -> None:
        run, solver = self.run, self._solver
        if _CONTROL not in run.adapters:
            run.adapters.add(_CONTROL, run.adapters.weights(solver))
        teams = [{solver: solver}, {self._setter: self._setter}]
        if run.settings.control:
            teams.append({solver: _CONTROL})
        self._validate(*teams)
        for number in range(1, run.settings.rounds + 1):
            self._set = run.checkpoints.progress.memory.setdefault(f"round {number}", {})
            resets, labels = run.plan.take_groups(), {"round": number}
            setting = GrpoStage(run, self._setter, self._setter, labels)
            proposed = setting.train(resets, scaling=self._scaling)
            ranked = sorted(self._set.values(), key=lambda task: -learnability(task[1]))
            tasks = [reset for reset, _ in islice(cycle(ranked), len(resets))]
            solving = GrpoStage(run, solver, solver, labels)
            solved = solving.train(tasks) if tasks else []
            if run.checkpoints.done("round") < number:
                self._record(number, proposed, solved)
                run.checkpoints.count("round")
            if not tasks:
                _log.warning("The %s set no valid task in round %d", self._setter, number)
            elif run.settings.control:
                # The same functions and the same number of steps, with the script's bugs.
                scripted = [
                    {name: value for name, value in task.items() if name != self._option}
                    | {"seed": fresh["seed"]}
                    for task, fresh in zip(tasks, run.plan.take_groups(), strict=True)
                ]
                GrpoStage(run, solver, _CONTROL, labels).train(scripted)
            self._check_validations()
            for role in run.roles:
                run.save(role)


def schedule_for(run: Run) -> Alone:
    if len(run.roles) == 1:
        return Alone(run)
    return SelfPlay(run, run.game.sets_task) if run.game.sets_task else Together(run)
