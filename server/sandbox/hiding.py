"""Runs a user's own program with all that they have, network too, but for some hidden paths.

This is no jail. It keeps the program from reading an answer, and not from harming the machine.
"""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from sparring.server.sandbox import jail, kernel, namespaces

_ENTRY = "from sparring.server.sandbox import hiding; hiding.supervise(*sys.argv[2:])"


def _end_with(lifeline: socket.socket) -> None:
    with suppress(ConnectionError):  # The status came too late, and was left unread.
        lifeline.recv(1)
    os.killpg(0, signal.SIGKILL)


def supervise(descriptor: str, settings: str) -> None:
    """Tells the command's exit status, and then waits to be ended with all that it started."""
    lifeline, given = socket.socket(fileno=int(descriptor)), json.loads(settings)
    folder = os.getcwd()
    if given["has_namespaces"]:
        namespaces.hide(lifeline.fileno(), given["hidden"], given["kept"])
    else:
        jail.hide(given["hidden"], given["kept"])
    kernel.drop_privileges()
    child = subprocess.Popen(["bash", "-c", given["command"]], cwd=folder)
    lifeline.sendall(b"S")
    threading.Thread(target=_end_with, args=[lifeline]).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    with suppress(ConnectionError):  # Time ran out. A traceback would join the command's log.
        lifeline.sendall(b"%d" % os.waitstatus_to_exitcode(ended[1]))


def _end(process: "subprocess.Popen[bytes]", lifeline: socket.socket) -> None:
    import psutil  # The supervisor starts without any installed package.

    if not jail.has_namespaces():
        with suppress(psutil.Error):
            for descendant in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    descendant.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    lifeline.close()
    process.wait()


def run(
    command: str,
    folder: Path,
    variables: Mapping[str, str],
    hidden: Collection[Path],
    kept: Collection[Path],
    log: IO[bytes],
    seconds: float,
) -> int | None:
    """The exit status, or None if time ran out. `kept` can be read though they lie in `hidden`.

    Raises OSError if the paths cannot be hidden.
    """
    settings = {
        "command": command,
        "has_namespaces": jail.has_namespaces(),
        "hidden": sorted({str(path.resolve()) for path in hidden}),
        "kept": sorted({str(path.resolve()) for path in kept if path.exists()}),
    }
    lifeline, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            jail.bare_python(_ENTRY, str(theirs.fileno()), json.dumps(settings)),
            env=variables,
            cwd=folder,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        if not lifeline.recv(1):
            raise OSError("the paths could not be hidden")
        lifeline.settimeout(seconds)
        return int(lifeline.recv(16) or -signal.SIGKILL)
    except TimeoutError:
        return None
    finally:
        _end(process, lifeline)
