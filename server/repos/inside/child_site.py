"""The `sitecustomize` of a Python process that a traced test starts. It logs what that runs.

Each fact is appended at once, so a process that is killed, or that never ends, has told all.
"""

import builtins
import os
import sys
import threading
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

STARTED, STARTS_PYTHON, CALLED, READ, LOST = "started", "starts", "called", "read", "lost"
LOG, WORKSPACE = "log", "workspace"
PROBE = "__sparring_probe__"

_OTHER_PROGRAMS = ("os.posix_spawn", "os.system", "os.exec")
# zipimport opens the script that Python runs, to see whether it is an archive.
_IMPORTERS = ("<frozen importlib", "<frozen zipimport")


def spawn_kind(event: str, arguments: tuple[Any, ...]) -> str | None:
    """For an audit event that starts a program. Any but Python might read or run any file."""
    if event == "subprocess.Popen":
        return STARTS_PYTHON if os.path.basename(str(arguments[0])).startswith("python") else LOST
    return LOST if event in _OTHER_PROGRAMS else None


def follow(folder: str, workspace: str) -> None:
    codes: dict[int, CodeType] = {}

    def log(*words: object) -> None:
        with suppress(OSError), open(os.path.join(folder, LOG), "ab", buffering=0) as file:
            file.write(os.fsencode("\t".join(map(str, words)) + "\n"))

    def record(frame: FrameType, event: str, argument: object) -> None:
        if id(code := frame.f_code) not in codes:
            codes[id(code)] = code
            try:
                if code.co_name != "<module>" and (file := inside(code.co_filename)):
                    log(CALLED, file, code.co_firstlineno)
            except (AttributeError, NameError, TypeError):  # Python is taking its modules apart.
                pass

    def inside(path: str) -> str | None:
        path = os.path.abspath(path) if path.endswith(".py") else ""
        return path[len(workspace) :] if path.startswith(workspace) else None

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if kind := spawn_kind(event, arguments):
            log(kind)
        elif event == "sys.settrace" and threading.current_thread() is threading.main_thread():
            log(LOST)
        elif event == "open" and (file := inside(str(arguments[0]))):
            opener = sys._getframe().f_back  # None when Python opens the script that it runs.
            if opener and not opener.f_code.co_filename.startswith(_IMPORTERS):
                log(READ, file)

    threading.settrace(record)
    sys.settrace(record)
    sys.addaudithook(hear)
    if __name__ == "sitecustomize":
        log(STARTED)


if __name__ == "sitecustomize":
    setattr(builtins, PROBE, lambda number: None)  # A function with probes may be sent here.
    _folder = os.path.dirname(__file__)
    follow(_folder, os.readlink(os.path.join(_folder, WORKSPACE)))
