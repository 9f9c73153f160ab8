"""Reads what a task states about its grading: from a row's fields, a docstring or its tests."""

import ast
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)

from sparring.errors import describe_invalid
from sparring.server.code import syntax
from sparring.server.functions.compare import Tolerance
from sparring.server.functions.sources.near_misses import near_miss
from sparring.server.functions.task import Arguments, Stated


class BadStatement(ValueError):
    """The message says where a docstring's field is wrong, and how."""


def _as_statements(text: str) -> str:
    """An expression becomes an assertion. EvalPlus's contracts are statements already."""
    try:
        body = syntax.parse(textwrap.dedent(text).strip()).body
    except SyntaxError as error:
        raise ValueError(f"not valid Python: {error.msg}") from None
    match body:
        case [ast.Expr(value=condition)]:
            return syntax.unparse([ast.Assert(condition)])
    return syntax.unparse(body)


def _as_expression(text: str) -> str:
    with suppress(SyntaxError):
        match syntax.parse(text.strip()).body:
            case [ast.Expr(value=value)]:
                return ast.unparse(value)
    raise ValueError("it must be one Python expression, such as `result in items`")


def _as_list(value: object) -> object:
    """One program needs no list, and a Parquet column may hold a list as JSON text."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else [value]


_Error = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Statements(BaseModel):
    """The fields that any row may have. A docstring has them as lines: `:any_order: true`."""

    precondition: Annotated[str, AfterValidator(_as_statements)] = Field(
        default="", validation_alias=AliasChoices("precondition", "contract")
    )
    checker: Annotated[str, AfterValidator(_as_expression)] = ""
    any_order: bool | None = None
    tolerance: _Error = Field(default=0.0, validation_alias=AliasChoices("tolerance", "atol"))
    relative_tolerance: _Error = 0.0
    changes_arguments: bool | None = None
    only_inputs: bool = False
    infer: bool = True
    solutions: Annotated[list[str], BeforeValidator(_as_list), Field(max_length=20)] = []
    bug: str = Field(default="", validation_alias=AliasChoices("bug", "buggy_solution"))

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: Any) -> Any:
        """A table gives every row every column."""
        if not isinstance(fields, dict):
            return fields
        optional = {*Statements.model_fields, "contract", "atol", "buggy_solution"}
        return {
            name: value
            for name, value in fields.items()
            if name not in optional or not (value is None or str(value).strip() == "")
        }

    def stated(
        self, module: syntax.TopLevel, entry_point: str, inputs: tuple[Arguments, ...] = ()
    ) -> Stated:
        """`module` is the task's code, which has the helpers that the checks use."""
        checks = syntax.parse(f"{self.precondition}\n{self.checker}").body
        names = {name for check in checks for name in syntax.names_used(check)}
        definition = module.functions.get(entry_point)
        own = {parameter.arg for parameter in syntax.parameters(definition)} if definition else ()
        helpers = names.difference(own, ["result", "expected", entry_point])
        return Stated(
            helpers=syntax.unparse(module.needed_by(*helpers)),
            inputs=inputs,
            solutions=tuple(self.solutions),
            **self.model_dump(include=set(Statements.model_fields) - {"infer", "solutions"}),
        )


_FIELD = re.compile(
    rf"^[ \t]*:({'|'.join(Statements.model_fields).replace('_', '[_ -]')}|solution):(.*)$",
    re.MULTILINE | re.IGNORECASE,
)


# The label of any line that is written as a field, with or without its closing colon.
_ANY_LABEL = re.compile(r"^[ \t]*:[ \t]*([\w -]+(?=:)|[\w-]+)", re.MULTILINE)


def _check_labels(docstring: str) -> None:
    """Raises ValueError for a line that was meant as a field, and would be read as prose."""
    for label in _ANY_LABEL.findall(without_fields(docstring)):
        name = re.sub("[ -]", "_", label.strip().lower())
        meant = near_miss(name, ("split", "solution", *Statements.model_fields))
        if meant == "split":
            raise ValueError(
                f"`:{label}:` cannot give a split: move the function to a file of its own, and "
                "add #train, #validation or #test to that file's name in --tasks"
            )
        if meant:
            raise ValueError(f"the line `:{label:.60}` is not read: is it `:{meant}:`?")


def without_fields(docstring: str) -> str:
    return _FIELD.sub("", docstring)


def _program_named(name: str, module: syntax.TopLevel, entry_point: str) -> str:
    """Another function of the file, under the task's name."""
    if name not in module.functions or name == entry_point:
        raise ValueError(f"{name!r:.60} is not another function of this file")
    program = syntax.parse(syntax.unparse(module.needed_by(name)))
    syntax.rename(program, {entry_point: f"_{entry_point}_reference", name: entry_point})
    return syntax.unparse(program.body)


def docstring_fields(function: ast.FunctionDef, module: syntax.TopLevel) -> dict[str, Any]:
    """As a row would have them. Raises BadStatement."""
    fields: dict[str, Any] = {}
    try:
        _check_labels(ast.get_docstring(function) or "")
        for label, text in _FIELD.findall(ast.get_docstring(function) or ""):
            name, value = re.sub("[ -]", "_", label.lower()), text.strip().strip("`")
            if name in ("solution", "solutions"):
                others = [
                    _program_named(n, module, function.name) for n in re.findall(r"\w+", value)
                ]
                fields["solutions"] = [*fields.get("solutions", ()), *others]
            elif name == "bug":
                fields[name] = _program_named(value, module, function.name)
            elif name in ("precondition", "checker") and name in fields:
                fields[name] = f"({fields[name]}) and ({value})"
            else:
                fields[name] = value or True
        Statements.model_validate(fields)
    except ValueError as error:
        why = describe_invalid(error, "field") if isinstance(error, ValidationError) else error
        raise BadStatement(
            f"line {function.lineno}: in {function.name}'s docstring, {why}"
        ) from None
    return fields


def _constant(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return value
        case ast.BinOp(
            left=ast.Constant(value=10), op=ast.Pow(), right=ast.UnaryOp(ast.USub(), digits)
        ):
            return float(10.0 ** -_constant(digits))
    return 0.0


def _tolerances(tests: ast.AST, names: tuple[str, ...]) -> Iterator[tuple[float, float]]:
    """The absolute and the relative error that each comparison of a call allows."""
    for node in ast.walk(tests):
        if not any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(node)):
            continue
        match node:
            case ast.Compare(
                left=ast.Call(func=ast.Name(id="abs" | "fabs") | ast.Attribute(attr="fabs")),
                ops=[ast.Lt() | ast.LtE()],
            ):
                yield _constant(node.comparators[0]), 0.0
            case ast.Compare(left=ast.Call(func=ast.Name(id="round"), args=[_, digits])):
                yield 0.5 * 10.0 ** -_constant(digits) if _constant(digits) else 0.0, 0.0
            case ast.Call(func=callee) if getattr(callee, "attr", getattr(callee, "id", "")) in (
                "isclose",
                "allclose",
            ):
                given = {keyword.arg: _constant(keyword.value) for keyword in node.keywords}
                yield (
                    given.get("abs_tol") or given.get("atol", 0.0),
                    given.get("rel_tol") or given.get("rtol", 0.0),
                )


def tolerance_in(tests: Sequence[str], *names: str) -> Tolerance:
    """The largest error that the tests allow in a call of one of these names."""
    found = [(0.0, 0.0)]
    for test in tests:
        with suppress(SyntaxError, OverflowError):
            found += _tolerances(syntax.parse(test), names)
    absolute, relative = map(max, zip(*found, strict=True))
    return Tolerance(absolute, relative)
