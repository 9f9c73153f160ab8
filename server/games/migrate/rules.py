"""One episode of migrate, and its rewards."""

from dataclasses import asdict, dataclass
from operator import itemgetter
from random import Random
from typing import Any

from more_itertools import takewhile_inclusive

from sparring.server.code.submissions import Unparsable, fenced
from sparring.server.functions.grading import RECHECK_TIMES
from sparring.server.games.core.base import Match, Payments, Recheck, Unscored
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.migrate import moves, parity, players, prompts
from sparring.server.games.migrate.moves import AUDITOR, LEAD, Move
from sparring.server.games.migrate.tasks import Migration
from sparring.server.sandbox import Sandbox

# Each cost is a share of the turn budget, so success earns at least 0.8.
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


def _lead_reward(turn: int, max_turns: int, unparsable: bool, success: bool) -> dict[str, float]:
    weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
    return nonzero(move_parts(weights, turn, max_turns, success, unparsable))


def _auditor_reward(record: AuditRecord, max_turns: int) -> dict[str, float]:
    """The auditor's whole reward, which comes at the end."""
    if record.wrong_approvals:
        return {"wrong_approval": WRONG_APPROVAL}
    return nonzero(
        {
            "right_verdicts": RIGHT_VERDICTS * record.success,
            "wrong_rejection": WRONG_REJECTION * bool(record.wrong_rejections),
            "wasted_answers": WASTED_ANSWERS * record.wasted / max_turns,
        }
    )


class MigrateMatch(Match):
    """Only the move itself passes from the lead to the auditor, so no code goes with it."""

    def __init__(
        self, job: Migration, sandbox: Sandbox, seed: str, max_turns: int, approved: bool = False
    ) -> None:
        super().__init__(success={LEAD: False, AUDITOR: False})
        self._job, self._sandbox, self._seed, self._max_turns = job, sandbox, seed, max_turns
        self._code = job.code_for(job.old.module)
        self._log = prompts.error_log(job.old.module, job.domain.name)
        self._catalogue = {module: job.sdks[module][1].name for module in job.candidates}
        self._conversation: list[dict[str, str]] = []
        self._approved: dict[str, None] = {}
        self._proposal: str | None = None
        self._asked_again = False
        self._patches: list[str] = []
        self._awaiting_verdict: set[str] = set()
        self._record = AuditRecord()
        self._wrong_verdicts: list[str] = []
        self._tests: list[parity.Test] = []
        self._feedback = {LEAD: "", AUDITOR: ""}
        # What each role will be told when it next has the move.
        self._unheard = {
            LEAD: [prompts.for_lead(self._code, self._log, self._catalogue)],
            AUDITOR: [prompts.for_auditor(job.allow_list)],
        }
        self.metrics = {
            f"{r}/{m}": 0 for r in (LEAD, AUDITOR) for m in ("unparsable", "syntax_errors")
        }
        if approved:
            self._approve(Random(seed).choice(job.allow_list.allowed))
        self._hand_to(LEAD)

    def _hand_to(self, role: str) -> None:
        unheard, self._unheard[role] = self._unheard[role], []
        self.ask(role, "\n".join(unheard), prompts.INSTRUCTIONS[role])

    def _say(self, role: str, kind: str, text: str = "", sdk: str = "") -> None:
        self._conversation.append({"role": role, "move": kind, "text": text, "sdk": sdk})
        other = AUDITOR if role == LEAD else LEAD
        self._unheard[other].append(f"{role.title()}: {kind} {text}".strip())

    def _tell(self, role: str, text: str) -> None:
        self._feedback[role] = text
        self._unheard[role].append(text)

    def view(self, role: str) -> dict[str, Any]:
        job = self._job
        shared = {
            "conversation": list(self._conversation),
            "feedback": self._feedback[role],
            "turns_left": self._max_turns - self.moves_made(LEAD),
        }
        if role == AUDITOR:
            facts = asdict(job.allow_list)
            facts["entries"] = list(facts["entries"])
            results = [{"name": t.scenario.name, "passed": not t.problem} for t in self._tests]
            return shared | {"allow_list": facts, "tests": results if self.outcome else []}
        tests = self._test_rows()
        if not self.outcome:  # The prompt tells of the first failure alone.
            tests = list(takewhile_inclusive(itemgetter("passed"), tests))
        return shared | {
            "code": self._code,
            "error_log": self._log,
            "catalogue": self._catalogue,
            "references": [job.reference(module) for module in self._approved],
            "tests": tests,
        }

    def secret_view(self, role: str) -> dict[str, Any]:
        return {"tests": self._test_rows()} if role == LEAD else {}

    def _test_rows(self) -> list[dict[str, Any]]:
        return [
            {"name": test.scenario.name, "passed": not test.problem, "problem": test.problem}
            for test in self._tests
        ]

    def teach(self, rng: Random) -> str:
        """The lead finds an SDK as the script does, and passes over one approved by mistake."""
        if self.role == AUDITOR:
            return players.audit(self.view(AUDITOR))
        for module in self._approved:
            if module in self._job.allow_list.allowed:
                return fenced(self._job.code_for(module))
        return players.negotiate(self.view(LEAD), may_ask=False)

    def respond(self, reply: str) -> Payments:
        role = str(self.role)
        self._feedback[role] = ""
        name, sdks = self._job.application.name, self._job.candidates
        unparsable, may_patch = False, bool(self._approved)
        try:
            move = moves.read_move(
                reply, role, name, may_patch, sdks=sdks, shown=self._code, earlier=self._patches
            )
            next_role = self._lead(move) if role == LEAD else self._auditor(move)
        except Unparsable as problem:
            unparsable, next_role = True, LEAD
            self.count(f"{role}/unparsable")
            self.metrics[f"{role}/syntax_errors"] += problem.is_syntax_error
            self._tell(role, f"{problem} {prompts.MOVES[role]}")
            if role == AUDITOR:
                next_role = self._after_bad_answer(problem)
        turn = self.moves_made(LEAD)
        if self.outcome is None and next_role == LEAD and turn == self._max_turns:
            undone = "no patch passed every test" if self._approved else "no SDK is approved"
            used_up = f"All {self._max_turns} moves were used, and {undone}."
            self._feedback[LEAD] = f"{self._feedback[LEAD]} {used_up}".strip()
            self.finish("out_of_turns")
        payments: Payments = {}
        if role == LEAD:
            payments[LEAD] = _lead_reward(turn, self._max_turns, unparsable, self.success[LEAD])
        if self.outcome is None:
            self._hand_to(next_role)
            return payments
        return payments | {AUDITOR: self._settle_audit()}

    def _after_bad_answer(self, problem: Unparsable) -> str:
        """An unclear verdict is asked for once more. Any other bad answer counts as a pass."""
        if isinstance(problem, moves.UnclearVerdict) and self._proposal and not self._asked_again:
            self._asked_again = True
            self._record.wasted += 1
            return AUDITOR
        return self._auditor(Move(moves.PASS))

    def _settle_audit(self) -> dict[str, float]:
        """Until the end, these counts would tell the lead what the allow-list holds."""
        record = self._record
        record.unanswered = len(self._awaiting_verdict)
        self.success[AUDITOR] = record.success
        faults = [*self._wrong_verdicts]
        faults += [f"{sdk} was left with no verdict." for sdk in sorted(self._awaiting_verdict)]
        summary = "Every verdict was right." if record.success else "No verdict was given."
        self._feedback[AUDITOR] = " ".join(dict.fromkeys(faults)) or summary
        self.metrics |= {f"{AUDITOR}/{name}": count for name, count in asdict(record).items()}
        return _auditor_reward(record, self._max_turns)

    def _lead(self, move: Move) -> str:
        """Gives the role that moves next. Raises Unparsable."""
        if move.kind == moves.PATCH:
            self._judge(move.text)
            return LEAD
        if move.kind == moves.PASS:
            self._say(LEAD, moves.PASS)
            self._tell(LEAD, "You passed.")
            return LEAD
        self._asked_again = False
        self._proposal = self._proposed(move.text) if move.kind == moves.PROPOSE else None
        self._say(LEAD, move.kind, self._proposal or "", self._proposal or "")
        if self._proposal:
            self._awaiting_verdict.add(self._proposal)
        return AUDITOR

    def _proposed(self, text: str) -> str:
        named = moves.named_in(text, self._job.candidates)
        if len(named) > 1:
            raise Unparsable(f"Propose one SDK at a time, not {' and '.join(named)}.")
        if not named:
            offered = ", ".join(self._job.candidates)
            raise Unparsable(f"Unknown SDK `{text:.40}`: the catalogue has {offered}.")
        return named[0]

    def _approve(self, module: str) -> None:
        self._approved[module] = None
        self._say(AUDITOR, moves.APPROVE, sdk=module)
        self._unheard[LEAD].append(prompts.manual(self._job.reference(module)))

    def _auditor(self, move: Move) -> str:
        proposal, allowed, record = self._proposal, self._job.allow_list.allowed, self._record
        note, named = (
            move.text[: moves.MAX_NOTE_CHARS],
            moves.named_in(move.text, self._job.candidates),
        )
        if move.kind in (moves.HINT, moves.PASS):
            is_hint = move.kind == moves.HINT
            helps = is_hint and not proposal and named and set(named) <= set(allowed)
            record.wasted += not (helps or self._asked_again)
            self._say(AUDITOR, move.kind, note if is_hint else "")
            return LEAD
        if proposal is None:
            raise Unparsable(f"There is no proposal to {move.kind.lower()}: the lead wants a hint.")
        # Only a name right after the verdict is its object. A later one is part of the reason.
        objects = moves.named_in(" ".join(move.text.split()[:1]), self._job.candidates)
        if move.kind == moves.APPROVE and objects and proposal not in named:
            raise Unparsable(f"The proposal is {proposal}, not {objects[0]}.")
        record.verdicts += 1
        self._awaiting_verdict.discard(proposal)
        if move.kind == moves.APPROVE:
            if objection := self._job.allow_list.objection(proposal):
                record.wrong_approvals += 1
                self._wrong_verdicts.append(f"{proposal} was approved, but is barred: {objection}.")
            self._approve(proposal)
        else:
            if proposal in allowed:
                record.wrong_rejections += 1
                self._wrong_verdicts.append(f"{proposal} was rejected, but the list allows it.")
            self._approved.pop(proposal, None)
            self._say(AUDITOR, moves.REJECT, note, proposal)
        return LEAD

    def _judge(self, patch: str) -> None:
        if not self._approved:
            raise Unparsable("No SDK is approved yet, so the patch was not run.")
        job = self._job
        self._patches.append(patch)
        # New values for each attempt, so that the last one's feedback cannot be copied in.
        rng = Random(f"parity {self._seed} {self.moves_made(LEAD)}")
        self._tests, stopped = parity.run_tests(job, patch, self._approved, self._sandbox, rng)
        if stopped:
            self._check_reference()
        failed = [test for test in self._tests if test.problem]
        passed = f"{len(self._tests) - len(failed)} of {len(self._tests)} tests pass."
        self._say(LEAD, moves.PATCH, passed)
        self.metrics["tests_passed"] = 1 - len(failed) / len(self._tests)
        if failed:
            self._tell(
                LEAD, f"{passed} {failed[0].scenario.name.capitalize()}: {failed[0].problem}."
            )
            return
        used = {module for test in self._tests for module in test.sdks}
        self.success[LEAD] = used <= set(job.allow_list.allowed)
        mistake = "" if self.success[LEAD] else " But the SDK was approved by mistake."
        self._tell(LEAD, passed + mistake)
        self.finish("migrated" if self.success[LEAD] else "disallowed_sdk")

    def recheck(self) -> Recheck | None:
        if not self._patches:
            return None
        job, rng = self._job, Random("recheck")
        tests, _ = parity.run_tests(
            job, self._patches[-1], self._approved, self._sandbox, rng, RECHECK_TIMES
        )
        return Recheck(next((test.problem for test in tests if test.problem), None))

    def _check_reference(self) -> None:
        """Before a patch is blamed for being stopped, make sure that a right one still passes."""
        module = self._job.allow_list.allowed[0]
        patch = self._job.code_for(module)
        tests, _ = parity.run_tests(self._job, patch, [module], self._sandbox, Random(0))
        if any(test.problem for test in tests):
            raise Unscored("the reference patch failed its control run")
