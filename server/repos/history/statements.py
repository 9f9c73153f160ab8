"""A task's statement: what the commit says of itself, and what else its hidden tests require."""

import ast
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePosixPath

from more_itertools import unique_everseen

from sparring.server.code import syntax
from sparring.server.repos.failures import failed_tests, full_output
from sparring.server.repos.history.changed_lines import added_lines, text_of
from sparring.server.repos.patches import as_patch
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.sources import Definition, Source
from sparring.server.repos.tasks import to_show
from sparring.server.repos.trees import Changes, Files, changes_between

# Is given instructions and a text, and returns a model's reply.
Model = Callable[[str, str], str]

# A description of fewer words gets a failing test's output.
ENOUGH_WORDS = 80

_MAX_DESCRIPTION_CHARS, _MAX_PATCH_CHARS, _MAX_TEXT_CHARS = 3_000, 12_000, 200
_MAX_NAMES, _MAX_TEXTS, _MAX_TEST_LINES = 30, 8, 40
_LEAST_TEXT_CHARS, _LEAST_SHARED_CHARS, _LEAST_QUOTED_CHARS = 4, 12, 20
_CHANGELOG = re.compile(r"(?i)change(?:s|log)|history|news|release.?notes|whats.?new")
_HEADING = re.compile(
    r"(?i)\s*(?:#.*|(?:version |v)?\d+\.\d\S*(?: \(.*\))?|(?:un)?released.*|\w+:|bug ?fixes)\s*"
)
_ISSUES = r"(?:[\w.-]+/[\w.-]+)?(?:#|\bgh-)\d+"
_NOISE = [
    r"(?im)^[ \t]*(?:[\w-]+-by|change-id|cc|see-also|git-svn-id):.*$",
    r"(?im)^Merge (?:pull request|(?:remote.tracking )?branch|commit|tag) .*$",
    r"(?im)^(?:\(cherry picked from|This reverts commit|for more information, see).*$",
    r"(?m)^[*\s]*\[pre-commit.ci\].*$|^[-=~^]{3,}$|^\.\. _.*$|^#* *Conflicts:(?:\n#?\t.*)*",
    r"(?i)[(\[]?\b(?:thanks?|kudos|credits?)\b(?!\s+to\s+(?:the|this|a)\b)[^.\n)]*[.)\]]?",
    r"(?i)\b(?:contributed|reported|patch(?:ed)?|written|submitted|fix(?:ed)?|(?:pr|pull request)"
    r" ?#?\d*) by +[@:`]?(?-i:[\w-]+(?: [A-Z]\w+)*)(?:`[^`]*`)?",
    r"(?i)(?:\b(?:by|from) +)?:(?:issue|pr|pull|gh|ghsa|user|commit|ref-issue):`[^`]*`",
    r"(?:\b(?:by|from) +)?(?<![\w`'\"])@[A-Za-z][\w-]*(?![\w`.(-])",
    r"`[^`<>\n]*<https?://[^>]*>`_*|\[[#@]?[\w-]+\]\(https?://[^)]*\)",
    r"\(https?://[^)\s]*\)|(?<![\"'`=])<?https?://[^\s)>]+>?",
    r"<?\b[\w.+-]+@(?!example\.)[\w-]+(?:\.[\w-]+)+>?",
    rf"(?i)(?:\b(?:fix(?:e[sd])?|clos(?:e[sd])|resolve[sd]?|refs?|see)\b:? *)?"
    rf"(?:{_ISSUES}|\b(?:issue|pr) ?#?\d+)\b",
    r"\b(?=[0-9a-f]*[a-f])(?=[0-9a-f]*\d)[0-9a-f]{7,40}\b",
]
# Stands where something was cut, so that only the brackets and stops which it leaves empty go too.
_CUT = "\0"
_LEFT_EMPTY = (
    r" *[(\[](?:[ ,;.]|and)*\0(?:[\0 ,;.]|and)*[)\]]|(?<=[.!?]) *\0[\0 ,.]*|,? *\0(?:[ ,]*\0)*"
)
_FORGE_LINK = re.compile(
    r"https?://(?:github|gitlab)\.com/[^\s\"']*/(?:issues|pull|commit)/[\w#/-]*"
)
_DESCRIBE = """\
You are shown a commit that fixed a bug in a Python repository, or added something to it. Write \
the report that a user of the library could have filed before it: what they did, what happened, \
and what they expected. State every behaviour that the tests check, with exact names and messages. \
Do not say how to fix it or where, quote none of the new code, and do not mention the commit or \
the tests. Reply with the report alone."""


def _without_people(text: str, people: Collection[str]) -> str:
    """A name of one word may be an ordinary word too, so it goes only after `by` or `from`."""
    for name in sorted(people, key=len, reverse=True):
        if name.strip() and name.lower() in text.lower():
            before = r"(?:\b(?:by|from) +)" + ("?" if " " in name else "")
            text = re.sub(rf"(?i){before}(?<!\w){re.escape(name)}(?!\w)", _CUT, text)
    return text


def cleaned(text: str, people: Collection[str] = ()) -> str:
    """Without hashes, links, numbers of issues, people or trailers."""
    text = text.replace("\r\n", "\n")
    for pattern in _NOISE:
        text = re.sub(pattern, _CUT, text, flags=re.MULTILINE)
    text = re.sub(_LEFT_EMPTY, "", _without_people(text, people))
    lines = (line.rstrip() if re.search(r"[^\s,.*:-]", line) else "" for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _signature(node: Definition) -> str:
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    kind = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    decorators = (ast.unparse(one) for one in node.decorator_list)
    marks = "".join(f"@{one} " for one in decorators if re.search("property|method$", one))
    return f"{marks}{kind} {node.name}({ast.unparse(node.args)}){returns}"


@dataclass(frozen=True)
class _Name:
    """Something that a module offers. `form` is how it is called, without any type."""

    shown: str
    form: str = ""
    docstring: str = ""


def _form(node: Definition) -> str:
    given = node.args
    listed = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return f"{[one and one.arg for one in listed]} {len(given.defaults)}"


def _names(parent: ast.AST, owner: str, is_a_package: bool) -> Iterator[tuple[str, _Name]]:
    """Each by its dotted name in its module."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            for part in ast.walk(node) if owner else ():
                match part:
                    case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                        yield owner + name, _Name(f"the attribute {name}")
            yield owner + node.name, _Name(_signature(node), _form(node), _docstring(node))
        elif isinstance(node, ast.ClassDef):
            heading = f"class {node.name}({', '.join(map(ast.unparse, node.bases))})"
            yield owner + node.name, _Name(heading.removesuffix("()"), "", _docstring(node))
            yield from _names(node, f"{owner}{node.name}.", False)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield owner + node.id, _Name(f"the {'attribute' if owner else 'variable'} {node.id}")
        elif isinstance(node, ast.ImportFrom) and is_a_package:
            for name in (alias.asname or alias.name for alias in node.names):
                yield name, _Name(f"the import {name}")
        elif not isinstance(node, ast.expr):
            yield from _names(node, owner, is_a_package)


def _docstring(node: Definition | ast.ClassDef) -> str:
    first = (ast.get_docstring(node) or "").split("\n\n")[0]
    return textwrap.shorten(cleaned(first), 2 * _MAX_TEXT_CHARS, placeholder=" ...")


def _parsed(files: Files, name: str) -> ast.Module:
    with suppress(SyntaxError, ValueError):
        return syntax.parse(text_of(files, name))
    return syntax.parse("")


def _texts(tree: ast.AST) -> list[str]:
    """Its strings, but for docstrings."""
    nodes = list(ast.walk(tree))
    alone = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    values = (n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in alone)
    texts = (value.strip() for value in values if isinstance(value, str))
    return [text for text in texts if len(text) >= _LEAST_TEXT_CHARS]


def _overlap(one: str, other: str) -> bool:
    longest = SequenceMatcher(None, one, other, autojunk=False).find_longest_match().size
    return longest >= min(len(one), max(len(other), _LEAST_SHARED_CHARS // 2), _LEAST_SHARED_CHARS)


@dataclass(frozen=True)
class Evidence:
    """A commit, and how its tests fail on `unfixed`, where a test that cannot load has None."""

    before: Files
    after: Files
    fix: Changes
    unfixed: Repository
    failures: Mapping[str, Failure | None]

    @cached_property
    def _other_changes(self) -> list[str]:
        return [name for name in changes_between(self.before, self.after) if name not in self.fix]

    @cached_property
    def _changed_tests(self) -> list[str]:
        return [name for name in self._other_changes if name in self.unfixed.test_code]

    def _source_of(self, test: str) -> str:
        file, *path = test.partition("[")[0].split("::")
        with suppress(SyntaxError, KeyError):
            source = Source.parse(file, text_of(self.after, file))
            return textwrap.dedent(source.functions[f"{file}::{'.'.join(path)}"].snippet.code)
        return ""

    @cached_property
    def _failing_functions(self) -> list[str]:
        """One case of each failing test. Those that the commit wrote or changed come first."""
        tests = list(unique_everseen(self.failures, lambda test: test.partition("[")[0]))
        old = "".join(text_of(self.before, name) for name in self._changed_tests)
        old_lines = set(map(str.strip, old.split("\n")))
        return sorted(
            tests, key=lambda t: {*map(str.strip, self._source_of(t).split("\n"))} <= old_lines
        )

    @cached_property
    def _test_text(self) -> str:
        added = (added_lines(self.before, self.after, name) for name in self._changed_tests)
        failing = map(self._source_of, self._failing_functions[:_MAX_NAMES])
        return "\n".join([*(line for lines in added for line in lines), *failing])

    def changelog(self) -> str:
        """The entries that the commit adds, without the headings of a release."""
        names = (
            n for n in self._other_changes if _CHANGELOG.search(n) and n not in self._changed_tests
        )
        lines = (line for name in names for line in added_lines(self.before, self.after, name))
        return textwrap.dedent("\n".join(one for one in lines if not _HEADING.fullmatch(one)))

    def _is_used(self, dotted: str, is_new: bool) -> bool:
        *owners, name = dotted.split(".")
        if name == "__init__":
            return bool(re.search(rf"\b{owners[-1]}\(", self._test_text))
        if name.startswith("__"):
            return is_new and bool(owners) and owners[-1] in self._test_text
        before = r"[.'\"]" if owners else r"\b"
        return bool(re.search(rf"{before}{name}\b", self._test_text))

    def needed_names(self) -> list[str]:
        """What the tests use, and the parent lacks or has with other parameters."""
        found = []
        for file in (name for name in self.fix if name.endswith(".py")):
            is_a_package = PurePosixPath(file).name == "__init__.py"
            old, new = (
                dict(_names(_parsed(files, file), "", is_a_package))
                for files in (self.before, self.after)
            )
            for dotted, name in new.items():
                is_new = dotted not in old
                if (is_new or old[dotted].form != name.form) and self._is_used(dotted, is_new):
                    owner = dotted.rpartition(".")[0]
                    line = f"- {file}{f', class {owner}' if owner else ''}: {name.shown}"
                    found.append(
                        f"{line}\n  {name.docstring}" if is_new and name.docstring else line
                    )
        return found[:_MAX_NAMES]

    def needed_texts(self) -> list[str]:
        """The tests' new strings that only the fix's new strings can match, such as messages."""

        def new_in(names: Sequence[str]) -> list[str]:
            old, new = (
                [
                    text
                    for name in names
                    if name.endswith(".py")
                    for text in _texts(_parsed(f, name))
                ]
                for f in (self.before, self.after)
            )
            return [text[:_MAX_TEXT_CHARS] for text in unique_everseen(new) if text not in old]

        written, checked = new_in(list(self.fix)), new_in(self._changed_tests)
        matching = (text for text in checked if any(_overlap(text, one) for one in written[:100]))
        return [f"- {text!r}" for text in matching][:_MAX_TEXTS]

    def failing_output(self) -> str:
        outputs = {}
        for test in to_show(self._failing_functions):
            if failure := self.failures[test]:
                outputs[test] = full_output(self.unfixed, {}, failure)
            else:
                lines = self._source_of(test).rstrip().split("\n")[:_MAX_TEST_LINES]
                outputs[test] = textwrap.indent("\n".join(lines), "    ") + "\nIt cannot be loaded."
        return failed_tests(outputs)

    def _requirements(self) -> list[str]:
        lists = {
            "The hidden tests use these new names and parameters:": self.needed_names(),
            "The hidden tests give or expect these exact texts:": self.needed_texts(),
        }
        return ["\n".join([heading, *lines]) for heading, lines in lists.items() if lines]

    def statement(self, messages: Sequence[str], people: Collection[str]) -> str:
        parts = (cleaned(text, people) for text in (*messages, self.changelog()))
        paragraphs = (one for part in parts for one in part.split("\n\n") if one)
        said = "\n\n".join(unique_everseen(paragraphs, lambda one: one.strip("-*. ").lower()))
        sections = [said[:_MAX_DESCRIPTION_CHARS], *self._requirements()]
        if len(set(said.lower().split())) < ENOUGH_WORDS:
            output = _without_people(_FORGE_LINK.sub("", self.failing_output()), people)
            sections.append(f"Among the hidden tests, this fails now:\n{output.replace(_CUT, '')}")
        return "\n\n".join(filter(None, sections))

    def _gives_the_fix_away(self, report: str) -> bool:
        lines = (
            line.strip() for name in self.fix for line in added_lines(self.before, self.after, name)
        )
        known = "\n".join([self._test_text, *self.needed_names()])
        code = (
            line
            for line in lines
            if re.match(r"(?:if|elif|for|while|return) |[\w.]+ [-+]?= ", line)
        )
        return any(len(c) >= _LEAST_QUOTED_CHARS and c in report and c not in known for c in code)

    def described(self, model: Model, statement: str, people: Collection[str]) -> str | None:
        """As a bug report. None if the model wrote nothing, or quoted the fix."""
        tests = {name: self.after[name].data for name in self._changed_tests if name in self.after}
        patches = (as_patch(self.before, one)[:_MAX_PATCH_CHARS] for one in (self.fix, tests))
        report = cleaned(model(_DESCRIBE, "\n\n".join([statement, *patches])), people)
        if not report or self._gives_the_fix_away(report):
            return None
        return "\n\n".join([report[:_MAX_DESCRIPTION_CHARS], *self._requirements()])
