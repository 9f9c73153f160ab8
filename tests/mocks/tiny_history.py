"""A small repository with a history, and a pack of it that is mined once for a whole test run."""

import itertools
import os
import shutil
import subprocess

from filelock import FileLock
from tiny_repo import make_environment, site_of, write

AUTHOR, ADDRESS, SECRET = "Test Author", "author@sparring.invalid", "TOKEN=once-committed"
RATES = "src/post/rates.py"
FIRST = """\
def postage(grams):
    if grams < 100:
        return 85
    return 85 + grams // 10


def label(name):
    text = name.strip()
    return text
"""
ROUNDED = FIRST.replace("grams // 10", "(grams + 9) // 10")
CAPITALS = ROUNDED.replace("return text", "return text.upper()")
TESTS = """\
from post.rates import label, postage


def test_light():
    assert postage(20) == 85


def test_label():
    assert label(" A ") == "A"
"""
ROUNDING_TESTS = TESTS + "\n\ndef test_rounds_up():\n    assert postage(123) == 98\n"
CAPITALS_TESTS = ROUNDING_TESTS + '\n\ndef test_capitals():\n    assert label("leeds") == "LEEDS"\n'
ZONES = '''\
def zone_of(country, default=3):
    """The zone that a country lies in."""
    if not country:
        raise ValueError("a country is needed")
    return {"fr": 1, "us": 2}.get(country, default)
'''
ZONE_TESTS = """\
import pytest

from post.zones import zone_of


def test_zones():
    assert zone_of("fr") == 1


def test_no_country():
    with pytest.raises(ValueError, match="country is needed"):
        zone_of("")
"""
_DAYS = itertools.count(1_600_000_000, 86_400)


def git(folder, *arguments):
    date = f"{next(_DAYS)} +0000"
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": AUTHOR, f"GIT_{role}_EMAIL": ADDRESS}
        variables[f"GIT_{role}_DATE"] = date
    done = subprocess.run(["git", *arguments], cwd=folder, env=variables, capture_output=True)
    assert not done.returncode, done.stderr
    return done.stdout.decode().strip()


def commit(folder, message, files):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", message)


def make_clone(folder):
    """Three of its changes make tasks: rounding, a merged branch of zones, and capitals."""
    folder.mkdir()
    git(folder, "init", "-b", "main")
    start = {RATES: FIRST, "src/post/__init__.py": "", "tests/test_rates.py": TESTS}
    commit(
        folder, "Start", start | {".env": SECRET, "AUTHORS": AUTHOR, "CHANGES.md": "# Changes\n"}
    )
    message = (
        f"Round postage up (#12)\n\nSee https://example.org/issues/12 and 4f2a9c1d.\n\n"
        f"Signed-off-by: {AUTHOR} <{ADDRESS}>"
    )
    changes = f"# Changes\n\n## 1.1\n\n- Each 10 g that is begun is charged, by {AUTHOR}\n"
    commit(
        folder,
        message,
        {RATES: ROUNDED, "tests/test_rates.py": ROUNDING_TESTS, "CHANGES.md": changes},
    )
    (folder / ".env").unlink()
    commit(folder, "Write a README", {"README.md": "# Post\n"})
    tidied = {"src/post/__init__.py": '"""Post."""\n', "tests/test_rates.py": ROUNDING_TESTS + "\n"}
    commit(folder, "Tidy up", tidied)
    git(folder, "checkout", "-b", "zones")
    commit(folder, "Add zones", {"src/post/zones.py": ZONES})
    commit(folder, "France is in zone 1", {"tests/test_zones.py": ZONE_TESTS})
    git(folder, "checkout", "main")
    git(folder, "merge", "--no-ff", "zones", "-m", "Merge pull request #13 from someone/zones")
    commit(
        folder, "Write labels in capitals", {RATES: CAPITALS, "tests/test_rates.py": CAPITALS_TESTS}
    )
    return folder


def mined_history(tmp_path_factory):
    """It lies in `clone`'s parent, beside `env`, which has an installed copy of the newest tree."""
    from sparring.server.repos.mining.pipeline import MiningOptions, mine

    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "history"
    with FileLock(f"{home}.lock"):
        if not home.exists():
            home.mkdir()
            clone, environment = make_clone(home / "clone"), make_environment(home / "env")
            shutil.copytree(clone / "src" / "post", site_of(environment) / "post")
            mine(clone, home / "post", MiningOptions(str(environment), history=50))
    return home / "post"
