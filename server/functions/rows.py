"""Drafts from JSON rows, in HumanEval's form, MBPP's form or our own."""

import ast
import json
import re
from itertools import chain, repeat
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from sparring.errors import describe_invalid
from sparring.server.functions import hints, syntax
from sparring.server.functions.python_files import calls_in, read_docstring
from sparring.server.functions.task import Arguments, Difficulty, Draft, Split, Unusable

_any_case = BeforeValidator(lambda v: v.strip().lower() or None if isinstance(v, str) else v)
# A Parquet column has one type, so argument lists of mixed types are stored there as JSON text.
_from_json = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task_id: _Name
    description: str | None = None
    difficulty: Annotated[Difficulty | None, _any_case] = None
    split: Annotated[Split | None, _any_case] = None

    def _draft(
        self, source: str, code: str, entry_point: str, statement: str | None = None, **fields: Any
    ) -> Draft:
        docstring, doctests = read_docstring(_functions_in(code).get(entry_point))
        description = self.description or statement or docstring
        return Draft(
            self.task_id,
            entry_point,
            code,
            source,
            " ".join(description.split()),
            calls=(*fields.pop("calls", ()), *doctests),
            split=self.split,
            difficulty=self.difficulty,
            **fields,
        )


def _functions_in(code: str) -> dict[str, ast.FunctionDef]:
    try:
        return syntax.functions(syntax.parse(code).body)
    except SyntaxError as error:
        raise Unusable(f"its code does not parse: {error}") from None


def _arguments(values: list[Any], function: ast.FunctionDef) -> Arguments:
    annotations = [parameter.annotation for parameter in syntax.parameters(function)]
    too_many = len(values) > len(annotations) and not function.args.vararg
    if too_many or len(values) < len(annotations) - len(function.args.defaults):
        raise Unusable(f"its input {values!r:.60} does not fit the signature of {function.name}")
    try:
        return tuple(map(hints.conform, values, chain(annotations, repeat(None))))
    except TypeError as error:
        raise Unusable(f"in its inputs, {error}") from None


class _OwnRow(_Row):
    entry_point: _Name
    code: str
    inputs: Annotated[list[Annotated[list[Any], _from_json]] | None, _from_json] = None

    def draft(self, source: str) -> Draft:
        function = _functions_in(self.code).get(self.entry_point)
        inputs = tuple(_arguments(values, function) for values in self.inputs or () if function)
        return self._draft(source, self.code, self.entry_point, inputs=inputs)


class _HumanEvalRow(_Row):
    entry_point: _Name
    prompt: str
    canonical_solution: str
    test: str = ""

    def draft(self, source: str) -> Draft:
        return self._draft(
            source,
            self.prompt + self.canonical_solution,
            self.entry_point,
            calls=calls_in(self.test, self.entry_point, alias="candidate"),
            checks=(f"{self.test}\ncheck({self.entry_point})",) if self.test else (),
        )


class _MbppRow(_Row):
    code: str
    test_list: list[str]
    prompt: str | None = None
    text: str | None = None
    test_imports: list[str] | None = None
    test_setup_code: str | None = None

    def draft(self, source: str) -> Draft:
        # MBPP names no entry point. It is the function that the tests call first.
        defined = _functions_in(self.code)
        called = re.findall(r"(\w+)\s*\(", "\n".join(self.test_list))
        name = next((name for name in called if name in defined), None)
        if name is None:
            raise Unusable("its tests call none of the functions that its code defines")
        wrapped = re.compile(rf"\b(set|sorted)\(\s*{name}\s*\(")
        return self._draft(
            source,
            self.code,
            name,
            statement=self.prompt or self.text,
            calls=[call for test in self.test_list for call in calls_in(test, name)],
            checks=tuple(self.test_list),
            test_setup="\n".join([*(self.test_imports or ()), self.test_setup_code or ""]),
            unordered=all(map(wrapped.search, self.test_list)),
        )


def draft_from_row(row: object, source: str) -> Draft:
    """Raises ValueError if the row is in none of the forms, and Unusable if its code is no good."""
    if not isinstance(row, dict):
        raise ValueError(f"a task must be a JSON object, not {row!r:.40}")
    form: type[_OwnRow | _HumanEvalRow | _MbppRow] = _OwnRow
    if row.get("canonical_solution") is not None:
        form = _HumanEvalRow
    elif row.get("test_list") is not None:
        form = _MbppRow
    try:
        return form.model_validate(row).draft(source)
    except ValidationError as error:
        raise ValueError(describe_invalid(error, "field")) from None
