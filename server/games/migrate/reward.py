"""What migrate pays. Each cost is a share of the turn budget, so success earns at least 0.8."""

from dataclasses import dataclass

from sparring.server.games.core.rewards import move_parts, nonzero

SUCCESS = 1.0
EXTRA_TURNS = -0.1
UNPARSABLE = -0.1

RIGHT_VERDICTS = 0.9
WASTED_ANSWERS = -0.09
WRONG_APPROVAL = -1.0
WRONG_REJECTION = -0.8


@dataclass
class AuditRecord:
    """`wasted` counts answers that were unparsable, or were a pass or a hint that did not help."""

    verdicts: int = 0
    wrong_approvals: int = 0
    wrong_rejections: int = 0
    unanswered: int = 0
    wasted: int = 0

    @property
    def success(self) -> bool:
        faults = self.wrong_approvals + self.wrong_rejections + self.unanswered
        return self.verdicts > 0 and not faults


def pay_lead(turn: int, max_turns: int, unparsable: bool, success: bool) -> dict[str, float]:
    weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
    return nonzero(move_parts(weights, turn, max_turns, success, unparsable))


def pay_auditor(record: AuditRecord, max_turns: int) -> dict[str, float]:
    """Paid once, at the end."""
    if record.wrong_approvals:
        return {"wrong_approval": WRONG_APPROVAL}
    return nonzero(
        {
            "right_verdicts": RIGHT_VERDICTS * record.success,
            "wrong_rejection": WRONG_REJECTION * bool(record.wrong_rejections),
            "wasted_answers": WASTED_ANSWERS * record.wasted / max_turns,
        }
    )
