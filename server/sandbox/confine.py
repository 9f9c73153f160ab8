"""The kernel's restrictions on a child that makes calls: rlimits, seccomp and Landlock."""

import contextlib
import ctypes
import functools
import math
import os
import resource
import signal

from sparring.server.sandbox import kernel
from sparring.server.sandbox.kernel import (
    ALLOW,
    JUMP_IF_EQUAL,
    LANDLOCK_CREATE_RULESET,
    LANDLOCK_RESTRICT_SELF,
    REFUSE,
    RETURN,
    libc,
    longs,
)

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

_PR_GET_SECCOMP, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 21, 22, 2
_LANDLOCK_FILE_RIGHTS = (1 << 13) - 1


class SeccompFilter:
    """An allow-list of system calls, built once in the zygote and installed in each child."""

    def __init__(self) -> None:
        numbers = [row[kernel.column()] for row in _ALLOWED_CALLS.values()]
        jumps = [(JUMP_IF_EQUAL, len(numbers) - at, 0, call) for at, call in enumerate(numbers)]
        self._filter = kernel.Filter([*jumps, (RETURN, 0, 0, REFUSE), (RETURN, 0, 0, ALLOW)])
        self._prctl = libc.prctl
        self._arguments = longs(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, self._filter.address, 0, 0)
        self._question = longs(_PR_GET_SECCOMP, 0, 0, 0, 0)

    def rehearse(self) -> None:
        """Makes the same call with a harmless request."""
        self._prctl(*self._question)

    def install(self) -> bool:
        return bool(self._prctl(*self._arguments) == 0)


def working_seccomp_filter() -> SeccompFilter | None:
    """The filter for this machine, if a trial child can install it."""
    if not kernel.is_supported():
        return None
    kernel.forbid_new_privileges()
    seccomp = SeccompFilter()
    trial = os.fork()
    if trial == 0:
        os._exit(0 if seccomp.install() else 1)
    return seccomp if os.waitpid(trial, 0)[1] == 0 else None


def apply_landlock() -> bool:
    """Deny this process and its children all file access, where the Linux kernel can."""
    rights = ctypes.c_uint64(_LANDLOCK_FILE_RIGHTS)
    ruleset = libc.syscall(*longs(LANDLOCK_CREATE_RULESET, ctypes.addressof(rights), 8, 0))
    if ruleset < 0:
        return False
    restricted = libc.syscall(*longs(LANDLOCK_RESTRICT_SELF, ruleset, 0)) == 0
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
