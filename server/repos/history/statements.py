"""A task's statement: what the commit says of itself, and what else its hidden tests require."""

import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from more_itertools import sliding_window, unique_everseen

from sparring.server.repos.failures import failed_tests, full_output
from sparring.server.repos.history.changed_lines import added_lines, text_of
from sparring.server.repos.history.cleaning import cleaned, without_leads
from sparring.server.repos.history.interfaces import Name, names_in, parsed, texts_in
from sparring.server.repos.patches import as_patch
from sparring.server.repos.repository import Repository, parsed_source
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.tasks import to_show
from sparring.server.repos.trees import Changes, Files, changes_between

# Is given instructions and a text, and returns a model's reply.
Model = Callable[[str, str], str]

# A description of fewer words gets a failing test's output.
ENOUGH_WORDS = 80

_MAX_DESCRIPTION_CHARS, _MAX_PATCH_CHARS, _MAX_TEXT_CHARS = 3_000, 12_000, 200
_MAX_NAMES, _MAX_DOCSTRINGS, _MAX_TEXTS, _MAX_COMPARED, _MAX_TEST_LINES = 30, 5, 10, 100, 40
_MAX_CASES, _LEAST_SHARED_CHARS, _LEAST_QUOTED_CHARS = 3, 12, 16
_LACKS_A_NAME = re.compile(
    r"NameError|ImportError|AttributeError: (?:module|<module|'module')|.*unexpected keyword"
)
_INTO_A_MODULE = r"(?:\.|, *['\"]| import (?:\([^)]*|.*)\b)"
_CHANGELOG = re.compile(
    r"(?i)(?:^|/)\.?(?:change(?:s|log)|history|news|release.?notes|whats.?new)(?!.*\.py$)"
)
_HEADING = re.compile(
    r"(?i)\s*(?:#.*|(?:version |v)?\d+\.\d\S*(?: \(.*\))?|(?:un)?released.*|\w+:"
    r"|(?:\w+ )?(?:(?:bug)?fixes|changes|enhancements|features))\s*"
)
_DESCRIBE = """\
You are shown a commit that fixed a bug in a Python repository, or added something to it. Write \
the report that a user of the library could have filed before it: what they did, what happened, \
and what they expected. State every behaviour that the tests check, with exact names and messages. \
Do not say how to fix it or where, quote none of the new code, and do not mention the commit or \
the tests. Reply with the report alone."""


def _test_source(files: Files, test: str) -> str:
    """Empty if it is no function of its file, as for an inherited test."""
    file, *path = test.partition("[")[0].split("::")
    with suppress(SyntaxError, KeyError):
        source = parsed_source(file, text_of(files, file))
        return textwrap.dedent(source.functions[f"{file}::{'.'.join(path)}"].snippet.code)
    return ""


def _overlap(checked: str, written: str) -> bool:
    """A test may look for a part of a message, or for the whole with its values filled in."""
    if checked in written or (written in checked and 2 * len(written) >= _LEAST_SHARED_CHARS):
        return True
    return any("".join(part) in checked for part in sliding_window(written, _LEAST_SHARED_CHARS))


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

    def _is_changed(self, test: str) -> bool:
        return _test_source(self.before, test) != _test_source(self.after, test)

    @cached_property
    def _failing_functions(self) -> list[str]:
        """One case of each failing test. Those that the commit wrote or changed come first."""
        tests = unique_everseen(self.failures, lambda test: test.partition("[")[0])
        return sorted(tests, key=lambda test: not self._is_changed(test))

    @cached_property
    def _test_text(self) -> str:
        added = (added_lines(self.before, self.after, name) for name in self._changed_tests)
        failing = (_test_source(self.after, test) for test in self._failing_functions[:_MAX_NAMES])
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
        if name == "__init__" and owners:
            return bool(re.search(rf"\b{owners[-1]}\(", self._test_text))
        if name.startswith("__"):
            return is_new and bool(owners) and owners[-1] in self._test_text
        before = r"[.'\"]" if owners else r"\b"
        return bool(re.search(rf"{before}{name}\b", self._test_text))

    @cached_property
    def _names(self) -> list[tuple[str, str, Name | None, Name]]:
        """Of the fix's files: each name's file, its dotted name, and its two versions."""
        found = []
        for file in (name for name in self.fix if name.endswith(".py")):
            old, new = (
                dict(names_in(parsed(text_of(files, file)))) for files in (self.before, self.after)
            )
            found += [(file, dotted, old.get(dotted), name) for dotted, name in new.items()]
        return found

    def needed_names(self) -> list[str]:
        """What the tests use, and the parent lacks or has with other parameters."""
        found = []
        for file, dotted, old, new in self._names:
            if new.is_an_import and not file.endswith("__init__.py"):
                # It matters only to a test that takes it from the module, or replaces it there.
                reach = rf"\b{PurePosixPath(file).stem}{_INTO_A_MODULE}{re.escape(dotted)}\b"
                if not re.search(reach, self._test_text):
                    continue
            if (not old or old.form != new.form) and self._is_used(dotted, is_new=not old):
                owner = dotted.rpartition(".")[0]
                found.append(f"- {file}{f', class {owner}' if owner else ''}: {new.shown}")
        return found[:_MAX_NAMES]

    def documentation(self) -> list[str]:
        """What the commit adds to the docstrings of public names, and of those that tests use."""
        found = []
        for _, dotted, old, new in self._names:
            is_public = old and not re.search(r"(?:^|\.)_[^_]", dotted)
            if (news := new.news_since(old)) and (is_public or self._is_used(dotted, not old)):
                found.append(f"- {dotted}: {news}")
        return found[:_MAX_DOCSTRINGS]

    def needed_texts(self) -> list[str]:
        """The tests' strings that only the fix's new strings can match, such as messages."""

        def texts(files: Files, names: Iterable[str]) -> list[str]:
            modules = (parsed(text_of(files, name)) for name in names if name.endswith(".py"))
            return [text[:_MAX_TEXT_CHARS] for module in modules for text in texts_in(module)]

        old, old_tests = texts(self.before, self.fix), set(texts(self.before, self._changed_tests))
        written = [text for text in texts(self.after, self.fix) if text not in old][:_MAX_COMPARED]
        checked = [text for text in texts(self.after, self._changed_tests) if text not in old_tests]
        for test in self._failing_functions[:_MAX_NAMES]:
            checked += texts_in(parsed(_test_source(self.after, test)))
        known = "\n".join(old)
        unknown = (text[:_MAX_TEXT_CHARS] for text in unique_everseen(checked) if text not in known)
        matching = (
            text
            for text in islice(unknown, _MAX_COMPARED)
            if any(_overlap(text, one) for one in written)
        )
        return [f"- {text!r}" for text in islice(matching, _MAX_TEXTS)]

    def _output_of(self, test: str) -> str:
        """A test that stops at a missing name has shown nothing yet, so it is given whole."""
        failure = self.failures[test]
        if failure and not _LACKS_A_NAME.match(failure.message):
            return full_output(self.unfixed, {}, failure, _MAX_TEST_LINES)
        lines = _test_source(self.after, test).rstrip().split("\n")[:_MAX_TEST_LINES]
        error = failure.message[:_MAX_TEXT_CHARS] if failure else "It cannot be loaded."
        return "\n".join([textwrap.indent("\n".join(lines), "    "), error])

    def _subject_of(self, test: str) -> str:
        """What its name and its docstring say."""
        words = test.partition("[")[0].rpartition("::")[2].removeprefix("test").replace("_", " ")
        said = next(
            (one.docstring for _, one in names_in(parsed(_test_source(self.after, test)))), ""
        )
        return textwrap.shorten(
            f"{words}. {cleaned(said)}", 2 * _MAX_TEXT_CHARS, placeholder=" ..."
        )

    def _cases_of(self, test: str, is_shown: bool) -> list[str]:
        """The parameters of every second failing case, so that the others stay hidden."""
        start = test.partition("[")[0] + "["
        cases = [one for name, one in self.failures.items() if name.startswith(start)]
        chosen = cases[2::2] if is_shown else cases[1::2]
        texts = (one.parameters for one in chosen[:_MAX_CASES] if one and one.parameters)
        return [f"It also fails with {text:.{2 * _MAX_TEXT_CHARS}}" for text in texts]

    def failing_output(self) -> str:
        shown = to_show(self._failing_functions)
        output = failed_tests(
            {
                test: "\n".join([self._output_of(test), *self._cases_of(test, True)])
                for test in shown
            }
        )
        others = [t for t in self._failing_functions[len(shown) :] if self._is_changed(t)]
        subjects = [
            "\n  ".join([f"- {self._subject_of(test)}", *self._cases_of(test, False)])
            for test in others[:_MAX_TEXTS]
        ]
        return "\n".join([output, "", "The others are about:", *subjects]) if subjects else output

    def _requirements(self) -> list[str]:
        lists = {
            "The hidden tests use these new names and parameters:": self.needed_names(),
            "The docstrings are to say:": self.documentation(),
            "The hidden tests give or expect these exact texts:": self.needed_texts(),
        }
        return ["\n".join([heading, *lines]) for heading, lines in lists.items() if lines]

    def statement(self, messages: Sequence[str], people: Collection[str]) -> str:
        parts = (cleaned(text, people) for text in (*messages, self.changelog()))
        paragraphs = (one for part in parts for one in part.split("\n\n") if one)
        said = "\n\n".join(unique_everseen(paragraphs, lambda one: re.sub(r"\W", "", one.lower())))
        sections = [said[:_MAX_DESCRIPTION_CHARS], *self._requirements()]
        if len(set(said.lower().split())) < ENOUGH_WORDS:
            output = without_leads(self.failing_output(), people)
            sections.append(f"Among the hidden tests, this fails now:\n{output}")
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
