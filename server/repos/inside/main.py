"""The script that a worker runs: it enters the jail, and then hands over to pytest or a shell."""

import os
import pickle
import signal
import socket
import sys
from types import ModuleType
from typing import Any


def _bypass_package_imports() -> None:
    """Let our modules be imported without the `__init__` files that load the server."""
    root = os.path.abspath(__file__).rsplit(os.sep, 4)[0]
    for name in ("", ".server", ".server.sandbox", ".server.repos"):
        package = sys.modules[f"sparring{name}"] = ModuleType(f"sparring{name}")
        package.__path__ = [os.path.join(root, *name.split("."))]


def _confine(control: socket.socket, settings: dict[str, Any]) -> None:
    from sparring.server.sandbox import jail, namespaces

    jail.limit_resources(settings["memory_bytes"], settings["file_bytes"])
    if not settings["is_jailed"]:
        return
    home, view, is_private = settings["home"], settings["view"], settings["has_namespaces"]
    own = [os.path.dirname(os.path.realpath(__file__)), f"{home}/pytest.ini"]
    writable = {f"{home}/repo": f"{home}/repo", os.environ["TMPDIR"]: f"{home}/tmp"}
    if is_private:
        writable["/dev/shm"] = f"{home}/shm"
        namespaces.enter(
            f"{home}/root",
            control.fileno(),
            [*view["roots"], *own],
            view["hidden"],
            view["links"],
            writable,
        )
    listener = jail.enter(
        [*view["readable"], *own], [*view["listable"], home], writable, is_private
    )
    socket.send_fds(control, [b"\n"], [listener])
    os.close(listener)


def main(control: socket.socket) -> None:
    del sys.path[0]
    _bypass_package_imports()
    settings = pickle.load(sys.stdin.buffer)
    if settings.get("is_a_shell"):
        from sparring.server.repos.inside import shell

        _confine(control, settings)
        shell.serve(control, settings)
    from sparring.server.repos.inside import pages, probes

    memory = pages.Pages()
    # pytest may itself import the repository, and so must wait until the jail is shut.
    _confine(control, settings)
    memory.reopen()
    signal.alarm(settings["orphan_seconds"])  # The server ends a slow start, if it is still there.
    sys.path[:0] = settings["import_roots"]
    os.environ["PYTHONPATH"] = os.pathsep.join(settings["import_roots"])
    probed = probes.Probes(settings["probed"]) if settings["probed"] else None

    import pytest

    from sparring.server.repos.inside.plugin import ARGUMENTS, ForkServer

    if probed:
        probed.compile_for("_pytest.assertion.rewrite")
    for name in [name for name in sys.modules if name.partition(".")[0] == "sparring"]:
        del sys.modules[name]
    sys.argv[:] = ["pytest"]
    arguments = [*settings["pytest_args"], *ARGUMENTS]
    pytest.main(arguments, [ForkServer(control, settings, probed, memory)])


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
