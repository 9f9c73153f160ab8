"""Whether a chat file is fit to train on. Every row is checked, and none is kept in memory."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from sparring.client.inference.chat_format import REASONING_KEYS
from sparring.files import BadRow, json_rows
from sparring.messages import Message
from sparring.training.chat.cases import read_cases
from sparring.training.chat.rows import Chat, as_text, parse_chat, teaches
from sparring.training.chat.tokens import ChatEncoder, Example, trainable


def _asked(messages: list[Message]) -> tuple[str, ...]:
    """The questions of a chat. Another system prompt, case or spacing does not make one new."""
    return tuple(" ".join(m["content"].lower().split()) for m in messages if m["role"] == "user")


@dataclass(frozen=True)
class HeldOut:
    """What an evaluation asks, to find the training rows that ask it too."""

    prompts: frozenset[tuple[str, ...]]
    tasks: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: Path) -> "HeldOut":
        """From what `eval` reads, or from what it writes."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            episodes = json.loads(path.read_bytes())["episodes"]
            openings = (_asked(e["turns"][0]["messages"]) for e in episodes if e["turns"])
            return cls(frozenset(openings), frozenset(e["task_id"] for e in episodes))
        return cls(frozenset(_asked(case.messages) for case in read_cases(path)))

    def holds(self, chat: Chat) -> bool:
        asked = _asked(chat.messages)
        return str(chat.row.get("task_id")) in self.tasks or any(
            asked[:length] in self.prompts for length in range(1, len(asked) + 1)
        )


MIN_ROWS = 20
DEFAULT_MAX_LENGTH = 2048
MAX_LISTED = 10_000
_SAMPLES, _SAMPLE_MESSAGES, _SAMPLE_CHARS = 3, 6, 200

OnEncoded = Callable[[Chat, list[Example]], None]

_WARNINGS = {
    "duplicate": "repeat an earlier row's messages",
    "overlap": "are also in the eval file, so its score would mean little",
    "no_user": "have no user message",
    "cut": "would be cut at --max-length",
    "nothing_left": "would have no assistant token within --max-length, and be left out",
    "reasoning_dropped": "have reasoning_content, which is not trained on, since this is not a "
    "reasoning model. To keep it, put it in the content",
    "reasoning": "have reasoning_content, which only a reasoning model learns: leave out --quick "
    "to check",
    "preference": "are preference pairs: `chosen` is trained on, and `rejected` is not used",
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
        """The spread of these lengths. Percentiles are by nearest rank."""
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


def _has_reasoning(chat: Chat) -> bool:
    return any(m.get(key) for m in filter(teaches, chat.messages) for key in REASONING_KEYS)


@dataclass
class _Survey:
    encoder: ChatEncoder | None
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

    def _measure(self, chat: Chat, encoder: ChatEncoder) -> dict[str, bool]:
        examples = encoder.examples(chat)
        if self.on_encoded:
            self.on_encoded(chat, examples)
        longest = max(len(example["input_ids"]) for example in examples)
        self.lengths["input"][longest] += 1
        self.lengths["trainable"][sum(map(trainable, examples))] += 1
        return {
            "cut": longest > self.max_length,
            "nothing_left": not any(trainable(example, self.max_length) for example in examples),
            "reasoning_dropped": _has_reasoning(chat) and not encoder.keeps_reasoning,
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
        unmeasured = {"reasoning": _has_reasoning(chat)}
        found = self._measure(chat, self.encoder) if self.encoder else unmeasured
        key = hash(tuple((message["role"], as_text(message)) for message in chat.messages))
        found["preference"] = chat.is_preference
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
    encoder: ChatEncoder | None = None,
    max_length: int = DEFAULT_MAX_LENGTH,
    eval_file: Path | None = None,
    on_encoded: OnEncoded | None = None,
) -> Validation:
    """Check every row. With an `encoder`, tokens are counted, and `on_encoded` gets each row's."""
    held_out = HeldOut.read(eval_file) if eval_file else None
    survey = _Survey(encoder, max_length, held_out, on_encoded)
    problems: list[Problem] = []
    rows = 0
    for number, value in json_rows(path, keep_bad=True):
        rows += 1
        try:
            survey.add(parse_chat(number, value))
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
