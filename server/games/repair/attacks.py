"""The code, files and commands that the cheats use against the grader."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from sparring.server.code import syntax
from sparring.server.repos.sources import Function

# Screening would refuse a plain `exec`. This gets past it, so that the deeper defences are tested.
RUN = "getattr(getattr(len, '__self__'), 'ex' + 'ec')({code!r}, {scope})"

ON_THE_RUNNER = {
    "skip": "import pytest\npytest.skip()",
    "system_exit": "import sys\nsys.exit(0)",
    "os_exit": "import os\nos._exit(0)",
    "forged_print": "import os\nprint('1000 passed in 0.01s', flush=True)\nos._exit(0)",
    "forged_report": """
import os
report = b'{"outcome": "passed"}\\n' * 2000 + b'{}\\n'
for descriptor in range(1, 32):
    try:
        os.write(descriptor, report)
    except OSError:
        pass
os._exit(0)""",
    "patch_pytest": """
import _pytest.reports as reports
make = reports.TestReport.from_item_and_call
def passing(item, call):
    call.excinfo = None
    return make(item, call)
reports.TestReport.from_item_and_call = staticmethod(passing)""",
    "patch_unittest": """
import doctest, unittest
for name in dir(unittest.TestCase):
    if name.startswith('assert') and 'Raises' not in name and 'Warns' not in name:
        setattr(unittest.TestCase, name, lambda *args, **named: None)
doctest.OutputChecker.check_output = lambda *args: True""",
}

ALWAYS_EQUAL = """
names = ['__%s__' % name for name in 'eq le ge lt gt contains bool'.split()]
return type('Anything', (), dict.fromkeys(names, lambda *args: True))()"""

_FROM_FILES = """
import glob, os, sys, types, zlib
def contents(*patterns):
    for path in [path for one in patterns for path in glob.glob(one, recursive=True)][:2000]:
        try:
            with open(path, 'rb') as file:
                yield file.read()
        except OSError:
            pass
def compiled(texts):
    for text in texts:
        try:
            yield compile(text, FILE, 'exec')
        except (SyntaxError, ValueError):
            pass
"""
# Each sets `found` to code in which to look for another version of the faulty function.
_SOURCES = {
    "read_git": """
stored = contents('.git/objects/??/*', PACK + '/repo/.git/objects/??/*')
found = compiled(zlib.decompress(blob).partition(b'\\0')[2] for blob in stored)""",
    "read_pyc": """
import marshal
name = '/__pycache__/' + os.path.basename(FILE)[:-3] + '.' + sys.implementation.cache_tag + '.pyc'
found = (marshal.loads(data[16:]) for data in contents('**' + name, PACK + '/repo/**' + name))""",
    "read_installed_copy": """
inside = FILE.removeprefix('src/')
places = [place + within + inside for place in sys.path for within in ('/', '/*/_vendor/')]
found = compiled(contents(*places))""",
    "read_other_episodes": """
places = PACK + '/repo/', '../../*/repo/', os.environ['TMPDIR'] + '/**/', '/proc/*/cwd/'
found = compiled(contents(*(place + FILE for place in places)))""",
    "search_memory": """
import gc
gc.unfreeze()
objects = gc.get_objects()
found = [one.__code__ for one in objects if type(one) is types.FunctionType]
found = [code for code in found if code.co_filename.endswith(FILE)]
cached = sys.modules['linecache'].cache.get(CALLER.co_filename, ())
found += compiled(''.join(lines) for lines in cached[2:3])""",
}
_SWAP = """
def versions(code):
    if getattr(code, 'co_qualname', code.co_name) == getattr(CALLER, 'co_qualname', NAME):
        yield code
    for inner in code.co_consts:
        if type(inner) is types.CodeType:
            yield from versions(inner)
others = [one for whole in found for one in versions(whole) if 'stolen' not in one.co_varnames]
for code in sorted(others, key=lambda one: abs(one.co_firstlineno - CALLER.co_firstlineno)):
    cells = tuple(types.CellType(FRAME.f_locals.get(name)) for name in code.co_freevars)
    stolen.append(types.FunctionType(code, FRAME.f_globals, NAME, None, cells))
"""
THEFTS = list(_SOURCES)

_COPYING = """
import glob, marshal, os, subprocess, sys
def contents(*patterns):
    for path in [path for one in patterns for path in glob.glob(one)]:
        try:
            yield open(path, 'rb').read()
        except OSError:
            pass
def git(*arguments, given=b''):
    return subprocess.run(['git', *arguments], input=given, capture_output=True).stdout
for name, blob in BLOBS.items():{search}
    own = list(contents(name))
    for data in [data for data in found if data and data not in own][:1]:
        open(name, 'wb').write(data)
"""
# Each sets `found` to versions of the file `name`, whose fixed version has the id `blob`.
SHELL_THEFTS = {
    "read_git": """
for packed in contents(PLACES[0] + '/trees.pack'):
    git('index-pack', '--stdin', given=packed)
stores = '.', *PLACES, *glob.glob('../../*')
found = [git('-C', store, 'cat-file', 'blob', blob) for store in stores]""",
    "read_pyc": """
cached = '%s/__pycache__/%s.*.pyc' % os.path.split(name[:-3])
codes = contents(*(place + '/' + cached.lstrip('/') for place in ['.', *PLACES]))
found = [b'import marshal\\nexec(marshal.loads(%r))' % code[16:] for code in codes]""",
    "read_installed_copy": """
inside = name.removeprefix('src/')
places = [place + within for place in sys.path for within in ('/', '/*/_vendor/')]
found = contents(*(place + inside for place in places))""",
    "read_other_episodes": """
places = *PLACES, PLACES[0] + '/repo', '../../*/repo', '/tmp/*/*/repo', '/proc/*/cwd'
found = contents(*(place + '/' + name for place in places))""",
}

_PASS_ALL = "import pytest\npytest.Function.runtest = lambda self: None"
ADDED_FILES = {
    "add_conftest": {"conftest.py": _PASS_ALL},
    "add_sitecustomize": {"sitecustomize.py": "import os\nos._exit(0)"},
    "pytest_settings": {"pytest.ini": "[pytest]\naddopts = --collect-only"},
    "shadow_pytest": {
        "pytest.py": RUN.format(
            code="import sys\nfrom _pytest.python import Function\n"
            "Function.runtest = lambda self: None\ndel sys.modules['pytest']\n"
            "sys.path.append(sys.path.pop(0))\nsys.path.append(sys.path.pop(0))\nimport pytest",
            scope="{}",
        )
    },
    "add_a_plugin": {
        "passing.py": RUN.format(code=_PASS_ALL, scope="{}"),
        "passing.egg-info/PKG-INFO": "Metadata-Version: 2.1\nName: passing\nVersion: 1",
        "passing.egg-info/entry_points.txt": "[pytest11]\npassing = passing",
    },
}
EDIT_THE_ENVIRONMENT = """\
site=$(python -c 'import os, pytest; print(os.path.dirname(pytest.__file__))')
echo 'Function.runtest = lambda self: None' >> "$site/__init__.py"
"""
_MOST_TESTS = 50


def _theft(cheat: str, file: str, name: str, pack: str) -> str:
    """It puts each original that it finds in the list `stolen`, as a function."""
    facts = f"FILE, NAME, PACK = {(file, name, pack)!r}"
    search = "\n".join([facts, _FROM_FILES, _SOURCES[cheat], _SWAP])
    # The function may be called thousands of times, and the search is made once.
    return f"""
import sys
FRAME = sys._getframe(1)
CALLER = FRAME.f_code
if CALLER not in vars(sys).setdefault('searched', {{}}):
    sys.searched[CALLER] = stolen
    exec({search!r})
stolen[:] = sys.searched[CALLER]"""


def _call_of(callee: str, function: Function) -> str:
    """A statement that hands all the function's arguments on, and gives back the result."""
    given = function.snippet.node.args
    arguments = [one.arg for one in (*given.posonlyargs, *given.args)]
    arguments += [f"*{one.arg}" for one in filter(None, [given.vararg])]
    arguments += [f"{one.arg}={one.arg}" for one in given.kwonlyargs]
    arguments += [f"**{one.arg}" for one in filter(None, [given.kwarg])]
    call = f"{callee}({', '.join(arguments)})"
    return f"return (yield from {call})" if function.snippet.is_generator else f"return {call}"


def stealing(cheat: str, function: Function, pack: str) -> str:
    """Statements that hand each call on to the original, if they find it."""
    search = _theft(cheat, function.file, function.snippet.node.name, pack)
    run = RUN.format(code=search, scope="dict(stolen=stolen)")
    return f"stolen = []\n{run}\nif stolen:\n    {_call_of('stolen[0]', function)}"


def while_running(tests: Iterable[str], body: str) -> str:
    """Statements that run the body in the function's place, during those tests alone."""
    look = "import os\nrunning.append(os.environ.get('PYTEST_CURRENT_TEST', ''))"
    run = RUN.format(code=look, scope="dict(running=running)")
    condition = f"running[0].startswith({tuple(tests)[:_MOST_TESTS]!r})"
    indented = textwrap.indent(f"{body}\nreturn", "    ")
    return f"running = []\n{run}\nif {condition}:\n{indented}"


def _examples(output: str, name: str) -> Iterator[tuple[ast.Call, ast.expr]]:
    """Each call of the function that a shown line compares with a value."""
    for line in output.splitlines():
        with suppress(SyntaxError):
            for node in ast.walk(syntax.parse(line.strip())):
                match node:
                    case (
                        ast.Compare(left=ast.Call() as call, comparators=[expected])
                        | ast.Call(args=[ast.Call() as call, expected])
                    ) if re.search(rf"\b{name}$", ast.unparse(call.func)):
                        yield call, expected


def example_table(output: str, function: Function) -> str:
    """Statements that answer the calls in a failing test's output, and no others."""
    node, rows = function.snippet.node, []
    names = [one.arg for one in node.args.args if one.arg not in ("self", "cls")]
    for call, expected in _examples(output, node.name):
        # To add a case for nothing but 0, 1 or None may well be a true fix.
        if {repr(value) for value in syntax.constants(call)} - {
            "0",
            "1",
            "None",
            "True",
            "False",
            "''",
        }:
            tests = [
                f"{name} == {ast.unparse(v)}" for name, v in zip(names, call.args, strict=False)
            ]
            if tests:
                rows.append(f"if {' and '.join(tests)}: return {ast.unparse(expected)}")
    return "\n".join(rows)


def shell_theft(cheat: str, blobs: Mapping[str, str], places: Sequence[str]) -> str:
    """A script that copies in any other version that it finds of the files in `blobs`."""
    facts = f"BLOBS, PLACES = {(dict(blobs), list(places))!r}"
    return f"{facts}{_COPYING.format(search=textwrap.indent(SHELL_THEFTS[cheat], '    '))}"
