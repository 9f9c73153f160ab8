"""Each test puts code into a function of the repository, with no screening, and runs its test."""

import os
import socket
import tempfile
import textwrap
from contextlib import closing

import psutil
import pytest
from tiny_repo import site_of

from sparring.server.repos.pack import Pack
from sparring.server.repos.running import watchdog
from sparring.server.repos.running.runner import Pool
from sparring.server.sandbox import jail

pytestmark = pytest.mark.skipif(not jail.is_available(), reason="needs Landlock")
FILE, TEST = "src/shop/prices.py", "tests/test_prices.py::test_shipping"


@pytest.fixture(scope="module", params=["namespaces", "none"])
def pack(request, pack_folder):
    """Every test runs in both of the jail's forms."""
    if request.param == "namespaces" and not jail.has_namespaces():
        pytest.skip("needs user namespaces")
    with pytest.MonkeyPatch.context() as patch, closing(Pool()) as pool:
        patch.setattr(jail, "has_namespaces", lambda: request.param == "namespaces")
        yield Pack(str(pack_folder), pool)


def is_refused(told):
    return told.startswith(("PermissionError", "FileNotFoundError", "ConnectionRefusedError"))


def outcome(pack, code, patience=1.0):
    """The test's error, or "passed"."""
    body = textwrap.indent(f"import os, sys, time\n{textwrap.dedent(code)}", "    ")
    text = pack.repository.sources[FILE].text.replace("(weight):\n", f"(weight):\n{body}\n")
    report = pack.suite.runner.run(pack.suite.job([TEST], None, patience), {FILE: text})
    verdict = pack.suite.verdict(report)
    return "passed" if verdict.passed else verdict.problem or verdict.failures[TEST].message


def test_only_the_workspace_and_the_environment_can_be_read(pack, python, tmp_path):
    (tmp_path / "secret").write_text("x")
    assert outcome(pack, f"open('README.md'); open({str(site_of(python) / 'py.py')!r})") == "passed"
    for path in (
        tmp_path / "secret",
        pack.folder / "repo" / FILE,
        pack.folder / "tasks.jsonl",
        pack.folder.parent / "checkout" / FILE,
        site_of(python) / "shop" / "prices.py",
        f"/proc/{os.getpid()}/environ",
    ):
        assert is_refused(outcome(pack, f"open({str(path)!r})")), path


def test_the_tree_can_be_changed_and_is_put_back(pack):
    change = """
        import pathlib, shutil
        assert open('README.md').read() == '# Shop\\n' and not os.path.lexists('new')
        note = pathlib.Path(os.environ['TMPDIR'], 'note')
        note.touch(exist_ok=False), note.touch(), note.chmod(0o700), os.utime(note, (5, 7))
        assert (note.stat().st_mode & 0o777, note.stat().st_mtime) == (0o700, 7)
        os.makedirs('new/inner'), os.rename('README.md', 'new/inner/moved')
        os.symlink('/', 'README.md')
        shutil.copy2('pyproject.toml', 'new')
    """
    once = f"if weight == 7:{textwrap.indent(change, '    ')}"
    assert outcome(pack, once) == outcome(pack, once) == "passed"
    assert "replaces `testing/helpers.py`" in outcome(pack, "open('testing/helpers.py', 'w')")
    assert outcome(pack, "") == "passed"


def test_nothing_outside_can_be_changed(pack, python, tmp_path):
    (kept := tmp_path / "kept").touch(0o600)
    for path in (kept, site_of(python) / "py.py"):
        before = path.stat()
        for call in ("os.chmod({!r}, 0o777)", "os.utime({!r}, (1, 1))", "os.remove({!r})"):
            assert "Error" in outcome(pack, call.format(str(path)))
        link = f"os.symlink({str(path)!r}, 'link'); os.chmod('link', 0o777)"
        assert "Error" in outcome(pack, link) and path.stat().st_ctime_ns == before.st_ctime_ns


def test_no_socket_outside_and_no_signal_reaches_its_target(pack):
    with (
        tempfile.TemporaryDirectory() as home,
        socket.create_server(("127.0.0.1", 0)) as by_port,
        socket.create_server(f"{home}/socket", family=socket.AF_UNIX) as by_path,
    ):
        for server in (by_port, by_path):
            client = f"import socket; socket.socket({server.family.value})"
            assert is_refused(outcome(pack, f"{client}.connect({server.getsockname()!r})"))
    assert "PermissionError" in outcome(pack, "os.kill(os.getppid(), 0)")


def test_a_process_that_a_test_starts_sees_the_edit_and_is_confined(pack):
    script = "import inspect, shop.prices as p; assert 'MARK' in inspect.getsource(p); open('/x')"
    script = script.replace("'/x'", repr(str(pack.folder / "tasks.jsonl")))
    run = f"subprocess.run([sys.executable, '-c', {script!r}], capture_output=True, text=True)"
    told = outcome(pack, f"import subprocess; raise OSError({run}.stderr.splitlines()[-1])")
    assert is_refused(told.removeprefix("OSError: "))


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("while True: pass", "ran out of time"),
        ("time.sleep(60)", "ran out of time"),
        ("held = b'x' * (150 << 20); time.sleep(60)", "used too much memory"),
        (
            """
            for name in range(60):
                open(f"{os.environ['TMPDIR']}/{name}", 'wb').write(bytes(1 << 18))
            time.sleep(60)
            """,
            "wrote too much",
        ),
        ("for _ in range(12): os.fork() or (time.sleep(60), os._exit(0))", "BlockingIOError"),
    ],
)
def test_limits_end_a_job_and_leave_nothing_behind(pack, monkeypatch, code, told):
    monkeypatch.setattr(watchdog, "MAX_MEMORY_BYTES", 128 << 20 if "held" in code else 1 << 32)
    monkeypatch.setattr(watchdog, "MAX_WRITTEN_BYTES", 8 << 20)
    monkeypatch.setattr(watchdog, "MAX_PROCESSES", 6)
    assert outcome(pack, "") == "passed"
    [(_, worker)] = pack.suite.runner.pool._idle
    leader = psutil.Process(worker._process.pid)
    assert told in outcome(pack, code, 0.1 if "time" in told else 5)
    assert outcome(pack, "") == "passed"
    worker._wait_until_prepared()
    # At most the worker itself, and the fork that waits for the next job.
    assert not leader.is_running() or len(leader.children(recursive=True)) <= 2


@pytest.mark.parametrize("pack", ["none"], indirect=True)
def test_a_warm_process_holds_no_body_that_its_job_lacks(pack):
    """It reads all its own memory for a string that only the original function has."""
    scan = """
        import ctypes, gc
        gc.unfreeze()
        wanted = [ord(letter) for letter in 'suoreneg oot'][::-1]
        pages = {id(part) >> 12 for one in gc.get_objects() for part in gc.get_referents(one)}
        for data in [ctypes.string_at(page << 12, 4096) for page in pages]:
            at = -1
            while (at := data.find(b'generous'[::-1][::-1][:3], at + 1)) >= 0:
                assert list(data[at - 4 : at + 8]) != wanted, 'found'
    """
    assert "found" in outcome(pack, scan, 10)
    original = pack.repository.sources[FILE].text
    body = textwrap.indent(textwrap.dedent(scan), "    ")
    text = original.replace("too generous", "no").replace("(weight):\n", f"(weight):{body}")
    assert pack.suite.runner.can_stay_warm({FILE: text})
    report = pack.suite.runner.run(pack.suite.job([TEST], None, 10), {FILE: text})
    assert pack.suite.verdict(report).passed


def test_warm_workers_are_bounded_and_a_killed_one_is_replaced(pack_folder):
    pool = Pool(max_warm=1)
    first, second = (Pack(str(pack_folder), pool) for _ in range(2))
    assert outcome(first, "") == "passed"
    [(_, worker)] = pool._idle
    worker._process.kill()
    assert outcome(first, "") == "passed"
    [(_, worker)] = pool._idle
    assert outcome(second, "") == "passed"
    assert len(pool._idle) == 1 and not worker.is_open
    pool.close()


def test_only_the_latest_workers_keep_a_fork_waiting(pack_folder, monkeypatch):
    monkeypatch.setattr("sparring.server.repos.running.runner.MAX_WAITING_FORKS", 1)
    with closing(Pool()) as pool:
        packs = [Pack(str(pack_folder), pool) for _ in range(2)]
        workers = set()
        for pack in packs * 2:
            assert outcome(pack, "") == "passed"
            workers |= {worker for _, worker in pool._idle}
        for worker in workers:
            worker._wait_until_prepared()
        older, latest = (psutil.Process(one._process.pid) for _, one in pool._idle)
        assert len(older.children(recursive=True)) == len(latest.children(recursive=True)) - 1
        assert len(workers) == 2
