"""The script that a worker runs: it enters the jail, and then hands over to pytest."""

import os
import pickle
import signal
import socket
import sys
from types import ModuleType


def _bypass_package_imports() -> None:
    """Let our modules be imported without the `__init__` files that load the server."""
    root = os.path.abspath(__file__).rsplit(os.sep, 4)[0]
    for name in ("", ".server", ".server.sandbox", ".server.repos"):
        package = sys.modules[f"sparring{name}"] = ModuleType(f"sparring{name}")
        package.__path__ = [os.path.join(root, *name.split("."))]


def main(control: socket.socket) -> None:
    del sys.path[0]
    _bypass_package_imports()
    from sparring.server.repos.inside import pages, tracing
    from sparring.server.sandbox import jail

    settings = pickle.load(sys.stdin.buffer)
    signal.alarm(settings["orphan_seconds"])  # The server ends a slow start, if it is still there.
    jail.limit_resources(settings["memory_bytes"], settings["file_bytes"])
    # pytest may itself import the repository, and so must wait until the jail is shut.
    folder = os.path.dirname(os.path.abspath(__file__))
    readable = [*settings["readable"], folder]
    memory = pages.Pages()
    if settings["is_jailed"]:
        listener = jail.enter(readable, settings["listable"], os.environ["TMPDIR"])
        socket.send_fds(control, [b"\n"], [listener])
        os.close(listener)
    sys.path[:0] = settings["import_roots"]
    os.environ["PYTHONPATH"] = os.pathsep.join(settings["import_roots"])
    tracer = tracing.Tracer()
    if settings["traces_imports"]:
        tracer.start()

    import pytest

    from sparring.server.repos.inside.plugin import ARGUMENTS, ForkServer

    for name in [name for name in sys.modules if name.partition(".")[0] == "sparring"]:
        del sys.modules[name]
    sys.argv[:] = ["pytest"]
    pytest.main(list(ARGUMENTS), [ForkServer(control, settings, tracer, memory)])


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
