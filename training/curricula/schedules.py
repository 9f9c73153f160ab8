"""The order in which roles are trained and measured, for one role and for roles that cooperate."""

from sparring.training.stages import Run


class Alone:
    """One role, with scripts in the other seats. `seats` play the headline evaluations."""

    def __init__(self, run: Run) -> None:
        self.run, self.seats = run, run.roles

    def evaluate(self, stage: str) -> None:
        self.run.evaluate(stage, {role: role for role in self.seats})

    def reinforce(self) -> None:
        for role in self.run.roles:
            self.run.grpo(role, self.run.plan.take_groups())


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
        super().reinforce()
        run = self.run
        for number in range(1, run.settings.rounds + 1):
            for role in run.roles:
                # A greedy partner adds no luck of its own to a group's rewards.
                partners = {seat: run.policy(seat, seat) for seat in run.roles if seat != role}
                run.grpo(role, run.plan.take_groups(), partners, round=number)
