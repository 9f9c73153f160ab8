"""The small, warm process that every child is forked from. `runner` starts it as a script.

It is handed sockets and never a job, so a child inherits nothing of any other job.
"""

import gc
import os
import signal
import socket
import sys
import warnings
from importlib import import_module
from types import ModuleType

# A confined child cannot read files, so these are all that it can import.
_MODULES = """
    __future__ abc array base64 binascii bisect calendar cmath collections collections.abc
    contextlib copy dataclasses datetime decimal difflib enum fractions functools graphlib heapq
    inspect io itertools json keyword math numbers operator random re statistics string struct
    textwrap time types typing unicodedata zlib _strptime encodings.ascii encodings.latin_1
    encodings.utf_16 encodings.unicode_escape
"""


def _bypass_package_imports() -> None:
    """Let the child's modules be imported without the `__init__` files that load the server."""
    for name in ("sparring", "sparring.server", "sparring.server.sandbox"):
        package = sys.modules[name] = ModuleType(name)
        package.__path__ = [os.path.dirname(__file__)]


def main(control: socket.socket, isolate: bool) -> None:
    _bypass_package_imports()
    from sparring.server.sandbox import child, confine, wire

    for name in _MODULES.split():
        import_module(name)
    warnings.simplefilter("ignore")
    sys.meta_path.clear()
    for name in [name for name in sys.modules if name.startswith(("sparring", "ctypes"))]:
        del sys.modules[name]

    # Whatever started the server may have ignored or blocked the timers' signals.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGPROF, signal.SIGALRM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    seccomp = confine.working_seccomp_filter() if isolate else None
    landlock = seccomp is not None and confine.apply_landlock()
    control.sendall(bytes([seccomp is not None, landlock]))
    gc.freeze()

    while True:
        message, channels, _, _ = socket.recv_fds(control, wire.COMMAND.size, 1)
        if not message:
            return
        command, pid = wire.COMMAND.unpack(message)
        if command == wire.FORK:
            if os.fork() == 0:
                control.close()
                child.serve_one_job(channels[0], seccomp)
            os.close(channels[0])
            continue
        # A child stays unreaped until this request, so its pid cannot have been reused.
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if command == wire.EXIT_STATUS:
            control.sendall(wire.NUMBER.pack(status))


if __name__ == "__main__":
    try:
        main(socket.socket(fileno=int(sys.argv[1])), isolate=sys.argv[2] == "True")
    finally:
        os.killpg(0, signal.SIGKILL)  # The zygote leads its own group: no child outlives it.
