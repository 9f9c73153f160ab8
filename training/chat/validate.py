"""Is this chat JSONL fit to train on? Every row is checked, and no row is kept in memory."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from sparring.training.chat.lines import BadRow, numbered_lines
from sparring.training.chat.overlap import HeldOut
from sparring.training.chat.rows import Chat, as_text, parse_chat

if TYPE_CHECKING:
    from sparring.training.chat.tokens import ChatEncoder, Example

MIN_ROWS = 20
DEFAULT_MAX_LENGTH = 2048
MAX_LISTED = 10_000
_SAMPLES, _SAMPLE_MESSAGES, _SAMPLE_CHARS = 3, 6, 200

OnEncoded = Callable[[Chat, "list[Example]"], None]

_WARNINGS = {
    "duplicate": "repeat an earlier row's messages",
    "overlap": "are also in the eval file, so its score would mean little",
    "no_user": "have no user message",
    "cut": "would be cut at --max-length",
    "nothing_left": "would have no assistant token within --max-length, and be left out",
    "tools": "have tools or calls that this model's template lacks: a call is trained on as a "
    "line of JSON, and the list of tools is not shown",
    "reasoning_dropped": "have reasoning_content that this model's template drops, so it is not "
    "trained on. To keep it, put it in the content",
    "reasoning": "have reasoning_content, which many templates drop: leave out --quick to check",
    "bad_example": "have `label: false`, which marks a bad example for KTO, and are left out",
}


class Problem(BaseModel):
    line: int
    message: str


class Caution(BaseModel):
    """`count` is of all such rows, and `lines` names the first of them."""

    kind: str
    message: str
    count: int
    lines: list[int]


class Spread(BaseModel):
    count: int
    min: int
    median: float
    p90: int
    p95: int
    max: int
    mean: float

    @classmethod
    def of(cls, lengths: Counter[int]) -> "Spread":
        """Percentiles are by nearest rank."""
        values, count = sorted(lengths), lengths.total()
        reached = list(zip(values, accumulate(lengths[value] for value in values), strict=True))

        def ranked(rank: float) -> int:
            return next(value for value, seen in reached if seen >= rank)

        return cls(
            count=count,
            min=values[0],
            median=(ranked(count / 2) + ranked((count + 1) / 2)) / 2,
            p90=ranked(count * 90 / 100),
            p95=ranked(count * 95 / 100),
            max=values[-1],
            mean=sum(value * times for value, times in lengths.items()) / count,
        )


class Validation(BaseModel):
    readiness: Literal["ready", "smoke_only", "fix_first"]
    recommendation: str
    rows: int
    valid_rows: int
    problems: list[Problem]
    warnings: list[Caution]
    tokens: dict[str, Spread]
    samples: list[list[dict[str, str]]]


@dataclass
class _Survey:
    encoder: "ChatEncoder | None"
    max_length: int
    held_out: HeldOut | None
    on_encoded: OnEncoded | None
    valid: int = 0
    distinct_and_trainable: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    lines: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    lengths: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    samples: list[list[dict[str, str]]] = field(default_factory=list)
    _seen: set[int] = field(default_factory=set)

    def _measure(self, chat: Chat, encoder: "ChatEncoder") -> dict[str, bool]:
        from sparring.training.chat.tokens import trainable

        examples = encoder.examples(chat)
        if self.on_encoded:
            self.on_encoded(chat, examples)
        longest = max(len(example["input_ids"]) for example in examples)
        self.lengths["input"][longest] += 1
        self.lengths["trainable"][sum(map(trainable, examples))] += 1
        has_tools = bool(chat.tools) or any("tool_calls" in m for m in chat.messages)
        return {
            "cut": longest > self.max_length,
            "nothing_left": not any(trainable(example, self.max_length) for example in examples),
            "tools": has_tools and not (encoder.knows_tool_calls or chat.is_collected),
            "reasoning_dropped": encoder.drops_reasoning(chat),
        }

    def _note(self, kind: str, chat: Chat) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= MAX_LISTED:
            self.lines[kind].append(chat.line)

    def add(self, chat: Chat) -> None:
        if chat.is_bad_example:
            self.valid += 1
            self._note("bad_example", chat)
            return
        unmeasured = {"reasoning": bool(chat.reasoning)}
        found = self._measure(chat, self.encoder) if self.encoder else unmeasured
        key = hash(tuple((message["role"], as_text(message)) for message in chat.messages))
        found["duplicate"] = key in self._seen
        found["no_user"] = all(message["role"] != "user" for message in chat.messages)
        found["overlap"] = bool(self.held_out and self.held_out.holds(chat))
        self._seen.add(key)
        self.valid += 1
        self.distinct_and_trainable += not (found["duplicate"] or found.get("nothing_left"))
        for kind in filter(found.get, found):
            self._note(kind, chat)
        if len(self.samples) < _SAMPLES:
            shown = chat.messages[:_SAMPLE_MESSAGES]
            self.samples.append([{"role": m["role"], "content": _short(as_text(m))} for m in shown])

    def warnings(self) -> list[Caution]:
        found = [
            Caution(kind=kind, message=f"{n:,} row(s) {text}", count=n, lines=self.lines[kind])
            for kind, text in _WARNINGS.items()
            if (n := self.counts[kind])
        ]
        if 0 < (usable := self.distinct_and_trainable) < MIN_ROWS:
            message = f"only {usable} distinct row(s) to learn from, which is under {MIN_ROWS}"
            found.append(Caution(kind="small", message=message, count=usable, lines=[]))
        return found


def _short(text: str) -> str:
    return text if len(text) <= _SAMPLE_CHARS else f"{text[:_SAMPLE_CHARS]}…"


def _verdict(rows: int, survey: _Survey) -> dict[str, str]:
    if not rows:
        verdict = "fix_first", "The file has no rows."
    elif survey.valid < rows:
        verdict = "fix_first", f"Mend or remove the {rows - survey.valid:,} row(s) with a problem."
    elif survey.counts["bad_example"] == rows:
        verdict = "fix_first", "Every row is labelled as a bad example."
    elif not survey.distinct_and_trainable:
        verdict = "fix_first", "No row keeps an assistant token: raise --max-length."
    elif survey.distinct_and_trainable < MIN_ROWS:
        verdict = "smoke_only", "It can test the set-up. Add rows before a real run."
    elif survey.counts["overlap"]:
        verdict = "ready", "It can be trained on. Remove the overlap first, or the test is unfair."
    else:
        verdict = "ready", "It can be trained on."
    return dict(zip(("readiness", "recommendation"), verdict, strict=True))


def validate(
    path: Path,
    encoder: "ChatEncoder | None" = None,
    max_length: int = DEFAULT_MAX_LENGTH,
    eval_file: Path | None = None,
    on_encoded: OnEncoded | None = None,
) -> Validation:
    """With no `encoder`, no token is counted. With one, `on_encoded` gets each row's tokens."""
    held_out = HeldOut.read(eval_file) if eval_file else None
    survey = _Survey(encoder, max_length, held_out, on_encoded)
    problems: list[Problem] = []
    rows = 0
    for number, text in numbered_lines(path):
        rows += 1
        try:
            survey.add(parse_chat(number, text))
        except BadRow as error:
            if len(problems) < MAX_LISTED:
                problems.append(Problem(line=number, message=str(error)))
    return Validation.model_validate(
        {
            **_verdict(rows, survey),
            "rows": rows,
            "valid_rows": survey.valid,
            "problems": problems,
            "warnings": survey.warnings(),
            "tokens": {kind: Spread.of(lengths) for kind, lengths in survey.lengths.items()},
            "samples": survey.samples,
        }
    )
