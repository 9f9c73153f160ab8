"""The `sitecustomize` of a Python process that a traced test starts. It reports what that ran."""

import atexit
import marshal
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any

SPAWNING = ("subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "os.exec")
REPORT_SUFFIX = ".report"
# zipimport opens the script that Python runs, to see whether it is an archive.
_IMPORTERS = ("<frozen importlib", "<frozen zipimport")


def _watch() -> None:
    codes: dict[int, CodeType] = {}
    reads, spawns = set(), []

    def record(frame: FrameType, event: str, argument: object) -> None:
        codes[id(frame.f_code)] = frame.f_code

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in SPAWNING:
            spawns.append(event)
        elif event == "open" and str(arguments[0]).endswith(".py"):
            opener = sys._getframe().f_back  # None when Python opens the script that it runs.
            if opener and not opener.f_code.co_filename.startswith(_IMPORTERS):
                reads.add(os.path.realpath(str(arguments[0])))

    def report() -> None:
        if spawns or sys.gettrace() is not record:  # Some of what ran was not seen.
            return
        sys.settrace(None)
        functions = [code for code in list(codes.values()) if code.co_name != "<module>"]
        files = {name: os.path.realpath(name) for name in {code.co_filename for code in functions}}
        called = [(files[code.co_filename], code.co_firstlineno) for code in functions]
        with open(f"{__file__}.{os.getpid()}{REPORT_SUFFIX}", "wb") as file:
            marshal.dump((called, sorted(reads)), file)

    atexit.register(report)
    sys.addaudithook(hear)
    threading.settrace(record)
    sys.settrace(record)


if __name__ == "sitecustomize":
    _watch()
