"""Whether an episode leaves the same records as the solution does.

The same calls in another order leave sums that differ in their last digits, rows in another order
and other ids on those rows. None of that is a difference. Any other effect of the order is.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import isclose
from typing import Any

from pydantic_core import to_jsonable_python

from sparring.server.games.desk.definition import Call, Records

_ID_NAME = re.compile(r"(?:^|_)(?:id|no|num|number|ref|reference|seq)s?$|(?<=[a-z])Ids?$")
_ID_TEXT = re.compile(r"[A-Za-z#][\w#/-]*\d")

# The name of the table that holds an id, and the id.
_Id = tuple[str, int | str]


@dataclass(frozen=True)
class Write:
    """A call that changed the records."""

    call: Call
    before: Records
    after: Records


def _stem(name: str) -> str:
    return _ID_NAME.sub("", name).lower()


def _ids_in(value: object, table: str = "") -> Iterator[_Id]:
    """Numbered keys, a row's own id, and any text such as `C12`."""
    if isinstance(value, dict):
        for key, part in value.items():
            name = str(key)
            if name.isdigit() or _ID_TEXT.fullmatch(name):
                yield table, key
                yield from _ids_in(part, table)
            elif _ID_NAME.search(name) and _stem(name) in table and type(part) in (int, str):
                yield table, part
            else:
                yield from _ids_in(part, name.lower())
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _ids_in(part, table)
    elif isinstance(value, str) and _ID_TEXT.fullmatch(value):
        yield table, value


def _new_ids(write: Write) -> list[_Id]:
    """The ids that the tool made up, and did not copy from its arguments or the records."""
    old = set(_ids_in(write.before))
    known = {one for _, one in (*old, *_ids_in(write.call.arguments)) if not str(one).isdigit()}
    return [one for one in _ids_in(write.after) if one not in old and one[1] not in known]


class _History:
    """An episode's writes, with each made-up id named after the call that made it.

    `references` are the parameters, by tool, that take such an id. By default they are those that
    never take anything else.
    """

    def __init__(self, writes: Sequence[Write], references: set[tuple[str, str]] | None = None):
        new_ids = list(map(_new_ids, writes))
        self.ids = {one for made in new_ids for _, one in made}
        self.references = _references(writes, new_ids) if references is None else references
        self.calls: Counter[str] = Counter()
        self._makers: dict[_Id, str] = {}
        for write, made in zip(writes, new_ids, strict=True):
            tool = write.call.name
            arguments = {
                name: self._named(value, name, (tool, name) in self.references)
                for name, value in to_jsonable_python(write.call.arguments, fallback=str).items()
            }
            text = json.dumps([tool, arguments], sort_keys=True)
            self.calls[text] += 1
            for one in made:
                self._makers.setdefault(one, f"{text} {self.calls[text]}")

    def _named(self, value: Any, parameter: str, is_reference: bool) -> Any:
        if isinstance(value, list):
            return [self._named(part, parameter, is_reference) for part in value]
        if isinstance(value, dict):
            return {name: self._named(part, name, is_reference) for name, part in value.items()}
        if not is_reference and not (isinstance(value, str) and _ID_TEXT.fullmatch(value)):
            return value
        makers = {table: maker for (table, one), maker in self._makers.items() if one == value}
        of_its_table = [maker for table, maker in makers.items() if _stem(parameter) in table]
        return [*of_its_table, *makers.values(), value][0]


def _references(writes: Sequence[Write], new_ids: list[list[_Id]]) -> set[tuple[str, str]]:
    """The parameters that only ever take a number which an earlier call made up as an id."""
    made: list[object] = []
    verdicts: dict[tuple[str, str], bool] = {}
    for write, ids in zip(writes, new_ids, strict=True):
        for name, value in write.call.arguments.items():
            names_an_id = _ID_NAME.search(name) or any(name in table for table in write.before)
            is_made = all(one in made for one in (value if type(value) is list else [value]))
            key = write.call.name, name
            verdicts[key] = verdicts.get(key, True) and bool(names_an_id) and is_made
        made += [one for _, one in ids]
    return {key for key, is_reference in verdicts.items() if is_reference}


@dataclass(frozen=True)
class _Comparison:
    """Any of `ids` may stand for another. With `any_order`, a list that grew has no order."""

    ids: Collection[int | str] = ()
    any_order: bool = False

    def same(self, a: Any, b: Any, before: Any = None, name: str = "") -> bool:
        """`before` is the value at the start of the episode, and `name` is its key."""
        if a == b:
            return True
        if isinstance(a, dict) and isinstance(b, dict):
            return self._same_dicts(a, b, before if isinstance(before, dict) else {})
        if isinstance(a, list | tuple) and type(a) is type(b) and len(a) == len(b):
            old = before if isinstance(before, list | tuple) else ()
            if self.any_order and isinstance(a, list) and len(a) > len(old):
                return self._same_rows(a, list(b), name)
            olds = old if len(old) == len(a) else [None] * len(a)
            return all(self.same(*parts, name) for parts in zip(a, b, olds, strict=True))
        if float in (type(a), type(b)) and {type(a), type(b)} <= {int, float}:
            return isclose(a, b, rel_tol=1e-12, abs_tol=1e-9)
        return self._is_id(a, name) and self._is_id(b, name)

    def _is_id(self, value: object, name: str) -> bool:
        if type(value) not in (int, str) or value not in self.ids:
            return False
        return not str(value).isdigit() or _ID_NAME.search(name) is not None

    def _same_dicts(self, a: dict[Any, Any], b: dict[Any, Any], before: dict[Any, Any]) -> bool:
        added = {key for key in (*a, *b) if key in self.ids and key not in before}
        kept = a.keys() - added
        rows, others = ([one[key] for key in one if key in added] for one in (a, b))
        return (
            kept == b.keys() - added
            and all(self.same(a[key], b[key], before.get(key), str(key)) for key in kept)
            and self._same_rows(rows, others)
        )

    def _same_rows(self, rows: list[Any], others: list[Any], name: str = "") -> bool:
        unmatched = list(others)
        for row in rows:
            matches = (
                at for at, other in enumerate(unmatched) if self.same(row, other, None, name)
            )
            if (at := next(matches, None)) is None:
                return False
            del unmatched[at]
        return not unmatched


def same_end_state(
    start: Records, writes: Sequence[Write], right: Sequence[Write], ordered: Collection[str]
) -> bool:
    """`right` are the solution's writes. `ordered` names the tables whose order matters."""
    end, right_end = (one[-1].after if one else start for one in (writes, right))
    exact = _Comparison()
    if exact.same(end, right_end):
        return True
    solution = _History(right)
    played = _History(writes, solution.references)
    return (
        played.calls == solution.calls
        and all(exact.same(end.get(table), right_end.get(table)) for table in ordered)
        and _Comparison(played.ids | solution.ids, any_order=True).same(end, right_end, start)
    )
