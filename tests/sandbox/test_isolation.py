"""Submitted code against a file, a listener and a process that each test sets up itself."""

import os
import socket
import subprocess
import sys

import pytest

from sparring.server.sandbox import Raised, Sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux")
REFUSED = [Raised("PermissionError")]

READ = "def f(path): return open(path).read()"
WRITE = "def f(path): open(path, 'w').write('changed')"
# The zygote has loaded `socket`, so it is there to be imported.
CONNECT = "import socket\ndef f(port): socket.socket().connect(('127.0.0.1', port))"


def unconfined(code, argument):
    namespace = {}
    exec(code, namespace)
    return namespace["f"](argument)


def test_a_file_cannot_be_read_changed_or_removed(sandbox, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("hidden")
    assert unconfined(READ, secret) == "hidden"
    for code in (
        READ,
        WRITE,
        "import os\ndef f(path): os.remove(path)",
        "import os\ndef f(path): return os.stat(path).st_size",
        "import os\ndef f(path): return os.listdir(os.path.dirname(path))",
    ):
        assert sandbox.run(code, "f", [(str(secret),)]).results == REFUSED
    assert secret.read_text() == "hidden"


def test_a_loopback_listener_cannot_be_reached(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        assert sandbox.run(CONNECT, "f", [(port,)]).results == REFUSED
        with pytest.raises(BlockingIOError):
            listener.accept()
        unconfined(CONNECT, port)
        listener.accept()[0].close()


def test_no_process_can_be_started(sandbox, tmp_path):
    marker = tmp_path / "ran"
    assert sandbox.run("import os\ndef f(): os.fork()", "f", [()]).results == REFUSED
    code = "import os\ndef f(path): os.execv('/bin/sh', ['sh', '-c', 'touch ' + path])"
    assert sandbox.run(code, "f", [(str(marker),)]).results == REFUSED
    assert not marker.exists()


def test_another_process_cannot_be_signalled(sandbox):
    code = "import os\ndef f(pid): os.kill(pid, 9)"
    with subprocess.Popen(["sleep", "60"]) as bystander:
        assert sandbox.run(code, "f", [(bystander.pid,)]).results == REFUSED
        assert bystander.poll() is None
        with Sandbox(isolate=False) as loose:
            loose.run(code, "f", [(bystander.pid,)])
        assert bystander.wait(10) == -9


def test_the_servers_environment_is_not_inherited(monkeypatch):
    monkeypatch.setitem(os.environ, "HF_TOKEN", "secret")
    with Sandbox() as fresh:
        (names,) = fresh.run("import os\ndef f(): return list(os.environ)", "f", [()]).results
    assert "PYTHONHASHSEED" in names
    assert "HF_TOKEN" not in names


def test_nothing_of_one_job_reaches_the_next(sandbox):
    sandbox.run("import math\ndef f(x): math.pi = x", "f", [("earlier secret",)])
    code = """
import gc, math
def f():
    return math.pi, any('earlier ' + 'SECRET'.lower() in repr(o) for o in gc.get_objects())
"""
    assert sandbox.run(code, "f", [()]).results == [(3.141592653589793, False)]
