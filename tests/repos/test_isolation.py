"""Each test puts code into a function of the repository, with no screening, and runs its test."""

import socket
import textwrap

import psutil
import pytest
from tiny_repo import site_of

from sparring.server.repos.pack import Pack
from sparring.server.repos.running import watchdog
from sparring.server.repos.running.runner import Pool
from sparring.server.sandbox import jail

pytestmark = pytest.mark.skipif(not jail.is_available(), reason="needs Landlock")
FILE, TEST = "src/shop/prices.py", "tests/test_prices.py::test_shipping"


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
        "/proc/self/maps",
    ):
        assert "PermissionError" in outcome(pack, f"open({str(path)!r})")


def test_only_the_scratch_folder_can_be_changed_and_it_is_emptied(pack, tmp_path):
    (kept := tmp_path / "kept").touch(0o600)
    for code in (f"open({FILE!r}, 'a')", "open('conftest.py', 'w')", f"os.remove({str(kept)!r})"):
        assert "PermissionError" in outcome(pack, code)
    outcome(pack, f"os.chmod({str(kept)!r}, 0o777)")
    assert kept.stat().st_mode & 0o777 == 0o600
    assert outcome(pack, "open(os.environ['TMPDIR'] + '/note', 'w').close()") == "passed"
    assert outcome(pack, "assert not os.listdir(os.environ['TMPDIR'])") == "passed"


def test_there_is_no_network_and_no_signal_to_the_worker(pack):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        assert "PermissionError" in outcome(pack, connect)
    assert "PermissionError" in outcome(pack, "os.kill(os.getppid(), 0)")


def test_a_process_that_a_test_starts_sees_the_edit_and_is_confined(pack):
    script = (
        "import inspect, shop.prices as p; assert 'MARK' in inspect.getsource(p); open('x', 'w')"
    )
    run = f"subprocess.run([sys.executable, '-c', {script!r}], capture_output=True)"
    assert "PermissionError" in outcome(pack, f"import subprocess; raise OSError({run}.stderr)")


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
        ("for _ in range(40): os.fork() or (time.sleep(60), os._exit(0))", "BlockingIOError"),
    ],
)
def test_limits_end_a_job_and_leave_nothing_behind(pack, monkeypatch, code, told):
    monkeypatch.setattr(watchdog, "MAX_MEMORY_BYTES", 128 << 20 if "held" in code else 1 << 32)
    monkeypatch.setattr(watchdog, "MAX_WRITTEN_BYTES", 8 << 20)
    groups = {worker._process.pid for _, worker in pack.suite.runner._pool._idle}
    assert told in outcome(pack, code, 0.1 if "time" in told else 5)
    assert outcome(pack, "") == "passed"
    for process in psutil.process_iter(["status", "cmdline", "ppid"]):
        is_ours = "inside/main.py" in " ".join(process.info["cmdline"] or ())
        assert not (is_ours and process.info["ppid"] in groups)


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
