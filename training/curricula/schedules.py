"""The order in which roles are trained and measured, for one role and for roles that cooperate."""

from sparring.training.curricula.grpo_stage import GrpoStage
from sparring.training.evaluation.validation import Validation
from sparring.training.stages import Run


class Alone:
    """One role, with scripts in the other seats. `seats` play the headline evaluations."""

    def __init__(self, run: Run) -> None:
        self.run, self.seats = run, run.roles
        self.validations: list[Validation] = []

    def evaluate(self, stage: str) -> None:
        seats = {role: role for role in self.seats}
        self.run.evaluate(stage, seats)
        self.run.evaluate_rungs(stage, seats)

    def _validate(self, *teams: dict[str, str]) -> None:
        """From here on, these teams are validated. Each gives its roles' adapters."""
        self.validations = [Validation(self.run, seats) for seats in teams]
        self._check_validations()

    def _check_validations(self) -> None:
        for validation in self.validations:
            validation.check(validation.steps_so_far())

    def reinforce(self) -> None:
        run = self.run
        self._validate(*({role: role} for role in run.roles))
        for role, validation in zip(run.roles, self.validations, strict=True):
            stage = GrpoStage(run, role, role, validation=validation)
            stage.train(run.plan.take_groups(), {}, None, run.settings.sampler)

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
                seats = {role: role for role in run.roles}
                run.evaluate("final-validation", seats, split="validation")

    def reinforce(self) -> None:
        run = self.run
        self._validate({role: role for role in run.roles})
        for role in run.roles:
            run.grpo(role, run.plan.take_groups())
        for number in range(1, run.settings.rounds + 1):
            for role in run.roles:
                # A greedy partner adds no luck of its own to a group's rewards.
                partners = {seat: run.policy(seat, seat) for seat in run.roles if seat != role}
                run.grpo(role, run.plan.take_groups(), partners, round=number)
            self._check_validations()
