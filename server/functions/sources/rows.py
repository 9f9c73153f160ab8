"""Drafts from JSON rows, in HumanEval's form (EvalPlus's too), MBPP's form or our own."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, cycle, repeat
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, StringConstraints, ValidationError

from sparring.errors import describe_invalid
from sparring.server.code import syntax
from sparring.server.functions.compare import literal
from sparring.server.functions.inputs.arguments import conform
from sparring.server.functions.sources.near_misses import gives_a_split, near_miss
from sparring.server.functions.sources.python_files import calls_in, read_docstring
from sparring.server.functions.sources.statements import Statements, docstring_fields, tolerance_in
from sparring.server.functions.task import Arguments, Difficulty, Draft, Unusable
from sparring.server.splits import Split

MAX_FURTHER_INPUTS = 1_000

_MAX_INPUT_CHARS, _MAX_TOTAL_CHARS = 2_000, 200_000
# Other names for fields, and the keys that decide a row's form.
_OTHER_KEYS = ("buggy_solution", "contract", "atol", "test_list", "canonical_solution")
_any_case = BeforeValidator(lambda v: v.strip().lower() or None if isinstance(v, str) else v)
# A Parquet column has one type, so argument lists of mixed types are stored there as JSON text.
_from_json = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


_Inputs = Annotated[list[Annotated[list[Any], _from_json]] | None, _from_json]
# EvalPlus writes `{}` where it has no inputs.
_PlusInputs = Annotated[_Inputs, BeforeValidator(lambda value: value or None)]


class _Row(Statements):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task_id: _Name
    description: str | None = None
    difficulty: Annotated[Difficulty | None, _any_case] = None
    split: Annotated[Split | None, _any_case] = None
    base_input: _PlusInputs = None
    plus_input: _PlusInputs = None

    def _whole_program(self, code: str) -> str:
        return code

    def _statements(self, module: syntax.TopLevel, function: ast.FunctionDef | None) -> Statements:
        """The row's own fields win over those in its docstring."""
        fields = docstring_fields(function, module) if function else {}
        fields |= self.model_dump(include=set(Statements.model_fields), exclude_unset=True)
        fields["solutions"] = list(map(self._whole_program, fields.get("solutions", ())))
        return Statements.model_validate(
            fields | {"bug": self._whole_program(fields.get("bug", ""))}
        )

    def _further_inputs(
        self, function: ast.FunctionDef, calls: Sequence[str], inputs: Sequence[Arguments]
    ) -> tuple[Arguments, ...]:
        """JSON has no tuples or sets, so each takes the containers that an example has."""
        model = next(chain(inputs, _literal_arguments(calls)), ())
        found: dict[str, Arguments] = {}
        size = 0
        for values in [*(self.base_input or ()), *(self.plus_input or ())]:
            with suppress(Unusable, TypeError):
                arguments = tuple(
                    map(_shaped, _arguments(values, function), chain(model, repeat(None)))
                )
                text = literal(arguments)
                if len(text) <= _MAX_INPUT_CHARS and (size := size + len(text)) <= _MAX_TOTAL_CHARS:
                    found[text] = arguments
        return tuple(found.values())[:MAX_FURTHER_INPUTS]

    def _draft(
        self, source: str, code: str, entry_point: str, statement: str | None = None, **fields: Any
    ) -> Draft:
        module = syntax.TopLevel(_statements_in(code))
        function = module.functions.get(entry_point)
        docstring, doctests = read_docstring(function)
        description = self.description or statement or docstring
        calls = (*fields.pop("calls", ()), *doctests)
        further = (
            self._further_inputs(function, calls, fields.get("inputs", ())) if function else ()
        )
        statements = self._statements(module, function)
        return Draft(
            self.task_id,
            entry_point,
            code,
            source,
            " ".join(description.split()),
            calls=calls,
            split=self.split,
            difficulty=self.difficulty,
            stated=statements.stated(module, entry_point, further),
            test_tolerance=tolerance_in(fields.get("checks", ()), entry_point, "candidate"),
            infer=statements.infer,
            **fields,
        )


def _statements_in(code: str) -> list[ast.stmt]:
    try:
        return syntax.parse(code).body
    except SyntaxError as error:
        raise Unusable(f"its code does not parse: {error}") from None


def _functions_in(code: str) -> dict[str, ast.FunctionDef]:
    return syntax.functions(_statements_in(code))


def _literal_arguments(calls: Sequence[str]) -> Iterator[Arguments]:
    for call in calls:
        with suppress(SyntaxError, ValueError, TypeError):
            (statement,) = syntax.parse(call).body
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                yield tuple(map(ast.literal_eval, statement.value.args))


def _shaped(value: Any, model: Any) -> Any:
    if not (isinstance(value, list) and isinstance(model, list | tuple | set)):
        return value
    models = cycle(list(model) or [None])
    return type(model)(map(_shaped, value, models))


def _arguments(values: list[Any], function: ast.FunctionDef) -> Arguments:
    annotations = [parameter.annotation for parameter in syntax.parameters(function)]
    too_many = len(values) > len(annotations) and not function.args.vararg
    if too_many or len(values) < len(annotations) - len(function.args.defaults):
        raise Unusable(f"its input {values!r:.60} does not fit the signature of {function.name}")
    try:
        return tuple(map(conform, values, chain(annotations, repeat(None))))
    except TypeError as error:
        raise Unusable(f"in its inputs, {error}") from None


class _OwnRow(_Row):
    entry_point: _Name
    code: str
    inputs: _Inputs = None

    def draft(self, source: str) -> Draft:
        function = _functions_in(self.code).get(self.entry_point)
        inputs = tuple(_arguments(values, function) for values in self.inputs or () if function)
        return self._draft(source, self.code, self.entry_point, inputs=inputs)


class _HumanEvalRow(_Row):
    entry_point: _Name
    prompt: str
    canonical_solution: str
    test: str = ""
    assertion: str = ""

    def _whole_program(self, code: str) -> str:
        """Like the canonical solution, any other may be only what follows the prompt."""
        is_body = code.lstrip("\r\n")[:1] in (" ", "\t")
        return self.prompt + code if is_body else code

    def draft(self, source: str) -> Draft:
        name, code = self.entry_point, self.prompt + self.canonical_solution
        calls = calls_in(self.test, name, alias="candidate")
        checks = [f"{self.test}\ncheck({name})"] if self.test else []
        if self.test or not self.assertion:
            return self._draft(source, code, name, calls=calls, checks=tuple(checks))
        # EvalPlus's MBPP has plain assertions, and its prompt is a docstring above the code.
        checks = [ast.unparse(test) for test in _statements_in(self.assertion)]
        prose = ast.get_docstring(ast.Module(_statements_in(code), [])) or ""
        return self._draft(
            source,
            code,
            name,
            statement=prose.partition("assert ")[0],
            calls=calls_in(self.assertion, name),
            checks=tuple(checks),
            test_setup="import math",
            unordered=_ignore_order(checks, name),
        )


def _ignore_order(tests: list[str], name: str) -> bool:
    return all(re.search(rf"\b(set|sorted)\(\s*{re.escape(name)}\s*\(", test) for test in tests)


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
        return self._draft(
            source,
            self.code,
            name,
            statement=self.prompt or self.text,
            calls=[call for test in self.test_list for call in calls_in(test, name)],
            checks=tuple(self.test_list),
            test_setup="\n".join([*(self.test_imports or ()), self.test_setup_code or ""]),
            unordered=_ignore_order(self.test_list, name),
        )


def _form_of(row: dict[str, Any]) -> type[_OwnRow | _HumanEvalRow | _MbppRow]:
    if row.get("canonical_solution") is not None:
        return _HumanEvalRow
    return _OwnRow if row.get("test_list") is None else _MbppRow


def with_plain_keys(row: dict[str, Any]) -> dict[str, Any]:
    """The row with its keys in lower case. Raises ValueError if two spellings disagree."""
    plain: dict[str, Any] = {}
    for key, value in row.items():
        name = key.strip().lower()
        if plain.get(name) is None:
            plain[name] = value
        elif value not in (None, plain[name]):
            raise ValueError(f"it has the key {name!r:.60} twice, with different values")
    return plain


def misspelt_keys(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key that is not read but is much like a field that the row lacks, with that field."""
    fields = dict.fromkeys([*_form_of(row).model_fields, *_OTHER_KEYS])
    lacking = tuple(name for name in fields if row.get(name) in (None, ""))
    for key, value in row.items():
        if key not in fields and value not in (None, ""):
            if "split" in lacking and gives_a_split(key, value):
                yield key, "split"
            elif meant := near_miss(key, lacking):
                yield key, meant


def draft_from_row(row: object, source: str) -> Draft:
    """Raises ValueError if the row is in none of the forms, and Unusable if its code is no good."""
    if not isinstance(row, dict):
        raise ValueError(f"a task must be a JSON object, not {row!r:.40}")
    try:
        return _form_of(row).model_validate(row).draft(source)
    except ValidationError as error:
        raise ValueError(describe_invalid(error, "field")) from None
