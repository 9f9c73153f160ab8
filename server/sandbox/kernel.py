"""Bindings for seccomp and Landlock, which the sandbox for calls and the jail both use."""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Sequence

# A machine's column in the tables of system calls, and its AUDIT_ARCH value.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# A BPF instruction: its operation, how far to jump if true and if false, and its operand.
Instruction = tuple[int, int, int, int]
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL_WITH = 0x00050000
ALLOW, REFUSE, _KILL = 0x7FFF0000, FAIL_WITH | errno.EPERM, 0x80000000

LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
PIDFD_OPEN = 434
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 36, 38, 0x20080522

libc = ctypes.CDLL(None, use_errno=True)


def longs(*numbers: int) -> list[ctypes.c_long]:
    return [ctypes.c_long(number) for number in numbers]


def checked(result: int, what: str) -> int:
    """The result of a C call. Raises OSError if it failed."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result


def syscall(number: int, *arguments: int) -> int:
    """Raises OSError."""
    return checked(libc.syscall(*longs(number, *arguments)), f"system call {number}")


def is_supported() -> bool:
    return sys.platform == "linux" and os.uname().machine in _ARCHITECTURES


def column() -> int:
    """Which of a system call's two numbers is this machine's: 0 on x86-64, and 1 on aarch64."""
    return _ARCHITECTURES[os.uname().machine][0]


def forbid_new_privileges() -> None:
    """Without this, only root may use seccomp or Landlock."""
    libc.prctl(*longs(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))


def drop_privileges() -> None:
    """Root keeps its files and nothing else. The process also adopts its children's orphans."""
    forbid_new_privileges()
    libc.prctl(*longs(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
    checked(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)), "capset")


class Filter:
    """A seccomp program in memory, at `address`. Its steps start with the call's number loaded."""

    def __init__(self, steps: Sequence[Instruction]) -> None:
        # Another architecture's calls have other numbers, and would slip past the steps.
        program = [
            (LOAD, 0, 0, 4),
            (JUMP_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine][1]),
            (RETURN, 0, 0, _KILL),
            (LOAD, 0, 0, 0),
            *steps,
        ]
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in program))
        self._header = ctypes.create_string_buffer(
            struct.pack("HP", len(program), ctypes.addressof(self._code))
        )
        self.address = ctypes.addressof(self._header)
