"""The kernel's restrictions on a child: rlimits everywhere, seccomp and Landlock on Linux."""

import contextlib
import ctypes
import errno
import functools
import math
import os
import resource
import signal
import struct
import sys

# All that computing needs. Without sigaction, sigprocmask and setitimer, a submission cannot stop
# the timers that end it. Each entry is the call's number on (x86-64, aarch64).
_ALLOWED_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "brk": (12, 214),
    "futex": (202, 98),
    "clock_gettime": (228, 113),
    "rt_sigreturn": (15, 139),
    "exit": (60, 93),
    "exit_group": (231, 94),
}
# Machine name to its column above and its AUDIT_ARCH value.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _REFUSE, _KILL = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x80000000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_PR_GET_SECCOMP = 21
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_FILE_RIGHTS = (1 << 13) - 1

_libc = ctypes.CDLL(None, use_errno=True)


def _longs(*numbers: int) -> list[ctypes.c_long]:
    return [ctypes.c_long(number) for number in numbers]


class SeccompFilter:
    """An allow-list of system calls, built once in the zygote and installed in each child."""

    def __init__(self, machine: str) -> None:
        column, architecture = _ARCHITECTURES[machine]
        numbers = [row[column] for row in _ALLOWED_CALLS.values()]
        program = [
            (_LOAD, 0, 0, 4),
            (_JUMP_IF_EQUAL, 1, 0, architecture),
            (_RETURN, 0, 0, _KILL),
            (_LOAD, 0, 0, 0),
            *((_JUMP_IF_EQUAL, len(numbers) - at, 0, call) for at, call in enumerate(numbers)),
            (_RETURN, 0, 0, _REFUSE),
            (_RETURN, 0, 0, _ALLOW),
        ]
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in program))
        self._header = ctypes.create_string_buffer(
            struct.pack("HP", len(program), ctypes.addressof(self._code))
        )
        self._prctl = _libc.prctl
        self._arguments = _longs(
            _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(self._header), 0, 0
        )
        self._question = _longs(_PR_GET_SECCOMP, 0, 0, 0, 0)

    def rehearse(self) -> None:
        """Makes the same call with a harmless request."""
        self._prctl(*self._question)

    def install(self) -> bool:
        return bool(self._prctl(*self._arguments) == 0)


def working_seccomp_filter() -> SeccompFilter | None:
    """The filter for this machine, if a trial child can install it."""
    machine = os.uname().machine
    if sys.platform != "linux" or machine not in _ARCHITECTURES:
        return None
    _libc.prctl(*_longs(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    seccomp = SeccompFilter(machine)
    trial = os.fork()
    if trial == 0:
        os._exit(0 if seccomp.install() else 1)
    return seccomp if os.waitpid(trial, 0)[1] == 0 else None


def apply_landlock() -> bool:
    """Deny this process and its children all file access, where the Linux kernel can."""
    rights = ctypes.c_uint64(_LANDLOCK_FILE_RIGHTS)
    ruleset = _libc.syscall(*_longs(_LANDLOCK_CREATE_RULESET, ctypes.addressof(rights), 8, 0))
    if ruleset < 0:
        return False
    restricted = _libc.syscall(*_longs(_LANDLOCK_RESTRICT_SELF, ruleset, 0)) == 0
    os.close(ruleset)
    return bool(restricted)


@functools.cache
def deny_resources() -> None:
    """The limits that are the same for every job, which a child can take on while it waits."""
    for name in ("CORE", "FSIZE", "NOFILE", "NPROC"):
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (0, 0))
    signal.setitimer(signal.ITIMER_PROF, 0)


def apply_limits(cpu_seconds: float, wall_seconds: float, memory_bytes: int) -> None:
    """Limit this process. Both timers end it by their signal's default action, even inside C."""
    deny_resources()
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(cpu_seconds) + 1,) * 2)
    with contextlib.suppress(ValueError):  # macOS refuses a limit on address space.
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.setitimer(signal.ITIMER_REAL, wall_seconds)
