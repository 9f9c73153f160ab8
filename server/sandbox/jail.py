"""The kernel's restrictions on a process that runs a repository's tests.

Tests need files, threads and child processes, so this is wider than `confine`. Landlock chooses the
files, and a seccomp filter refuses the calls that reach outside in any other way. Inside
`namespaces`, where sockets and other processes are the jail's own, fewer calls need refusing.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import resource
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from sparring.server.sandbox import kernel
from sparring.server.sandbox.kernel import (
    ALLOW,
    FAIL_WITH,
    JUMP_IF_EQUAL,
    LANDLOCK_ADD_RULE,
    LANDLOCK_CREATE_RULESET,
    LANDLOCK_RESTRICT_SELF,
    LOAD,
    REFUSE,
    RETURN,
    Instruction,
    libc,
    longs,
    syscall,
)

MISSING = (
    "this system has no Landlock (Linux 6.2 or later), so they can reach its files and network"
)

NO_NAMESPACES = (
    "this system forbids user namespaces, so tests have no loopback and no /dev/shm. To allow "
    "them, give Docker `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`, or "
    "on Ubuntu run `sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
)

# Each entry is a call's name, and its numbers on x86-64 and aarch64. -1 means that it has none.
_REFUSED = """
    io_uring_setup 425 425; ptrace 101 117; pidfd_getfd 438 438; process_vm_readv 310 270;
    process_vm_writev 311 271; unshare 272 97; setns 308 268; add_key 248 217; request_key 249 218;
    keyctl 250 219; bpf 321 280; perf_event_open 298 241; userfaultfd 323 282; shmget 29 194;
    shmat 30 196; shmctl 31 195; semget 64 190; semop 65 193; semctl 66 191; semtimedop 220 192;
    msgget 68 186; msgsnd 69 189; msgrcv 70 188; msgctl 71 187; mq_open 240 180; mq_unlink 241 181;
    memfd_create 319 279; memfd_secret 447 447; fallocate 285 47; setpriority 141 140;
    sched_setparam 142 118; sched_setscheduler 144 119; sched_setattr 314 274; ioprio_set 251 30
"""
# The next three tables hold only without namespaces.
_REACHING_OUT = """
    socket 41 198; connect 42 203; setsid 112 157; setpgid 109 154; sched_setaffinity 203 122
"""
# Landlock does not guard a file's mode, owner or times. The server makes these calls for a test.
_MADE_BY_THE_SERVER = "chmod 90 -1; fchmod 91 52; fchmodat 268 53; utimensat 280 88"
# `shutil.copy` fails if these calls do.
_IGNORED = """
    chown 92 -1; fchown 93 55; lchown 94 -1; fchownat 260 54; utime 132 -1; utimes 235 -1;
    futimesat 261 -1; setxattr 188 5; lsetxattr 189 6; fsetxattr 190 7; removexattr 197 14;
    lremovexattr 198 15; fremovexattr 199 16
"""
_SIGNALS = """
    kill 62 129; tkill 200 130; tgkill 234 131; rt_sigqueueinfo 129 138; rt_tgsigqueueinfo 297 240;
    pidfd_send_signal 424 424
"""
_FORKS = "fork 57 -1; vfork 58 -1"
_CLONE, _SOCKETPAIR, _PRLIMIT, _SECCOMP = (56, 220), (53, 199), (302, 261), (317, 277)
_SOCKET = 41, 198
# The families that a network namespace separates: Unix, IPv4, IPv6 and netlink. vsock is not one.
_PRIVATE_FAMILIES = 1, 2, 10, 16
_CLONE3, _FIRST_UNREVIEWED_CALL = 435, 452
_CLONE_PARENT, _CLONE_NEWUSER = 0x8000, 0x10000000

_AND, _JUMP_IF_AT_LEAST, _JUMP_IF_ANY_BIT = 0x54, 0x35, 0x45
_SUCCEED, _NO_SUCH_CALL, _ASK_THE_SERVER = FAIL_WITH, FAIL_WITH | errno.ENOSYS, 0x7FC00000
_SET_FILTER, _NEW_LISTENER = 1, 8
_RECEIVE_QUESTION, _SEND_ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_CWD, _AT_NO_FOLLOW, _MAX_PATH_BYTES = -100, 0x100, 4096
# It lets this package's modules be imported without the `__init__` files that load the server.
_BARE_IMPORTS = """
import sys, types
for name in ("sparring", "sparring.server", "sparring.server.sandbox"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.argv[1]]
"""
# A trial of the whole set-up: Ubuntu lets the namespaces be made, and then refuses each mount.
_TRIAL = """
import socket
from sparring.server.sandbox import namespaces
ends = socket.socketpair()
namespaces.enter(sys.argv[2], ends[0].fileno(), [], [], {}, {})
"""

# Landlock guards truncation from version 3 (Linux 6.2), and signals from version 6.
_LEAST_LANDLOCK, _LANDLOCK_WITH_SIGNALS, _SCOPE_SIGNALS = 3, 6, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _LIST, _REFER, _TRUNCATE = 1, 2, 4, 8, 1 << 13, 1 << 14
_ALL_RIGHTS, _RIGHTS_ON_FILES = (1 << 15) - 1, _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE


def _landlock_version() -> int:
    if not kernel.is_supported():
        return 0
    return int(libc.syscall(*longs(LANDLOCK_CREATE_RULESET, 0, 0, 1)))


def is_available() -> bool:
    return _landlock_version() >= _LEAST_LANDLOCK


def bare_python(code: str, *arguments: str) -> list[str]:
    """A command that runs code which needs only this package. Its arguments are `sys.argv[2:]`."""
    folder = os.path.dirname(__file__)
    return [sys.executable, "-IS", "-c", _BARE_IMPORTS + code, folder, *arguments]


@functools.cache
def has_namespaces() -> bool:
    if not is_available():
        return False
    with tempfile.TemporaryDirectory() as root:
        return (
            subprocess.run(bare_python(_TRIAL, root), cwd="/", capture_output=True).returncode == 0
        )


def _guards_signals() -> bool:
    return _landlock_version() >= _LANDLOCK_WITH_SIGNALS


def _restrict(handled: int, rules: Iterable[tuple[str, int]]) -> None:
    scope = _SCOPE_SIGNALS if _guards_signals() else 0
    header = ctypes.create_string_buffer(struct.pack("QQQ", handled, 0, scope))
    ruleset = syscall(LANDLOCK_CREATE_RULESET, ctypes.addressof(header), 24, 0)
    for path, rights in rules:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            place = os.open(path, os.O_PATH)
            granted = rights if os.path.isdir(path) else rights & _RIGHTS_ON_FILES
            rule = ctypes.create_string_buffer(struct.pack("=Qi", granted, place))
            syscall(LANDLOCK_ADD_RULE, ruleset, 1, ctypes.addressof(rule), 0)
            os.close(place)
    syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _calls_in(table: str) -> dict[int, str]:
    """Each call's name, by its number on this machine."""
    rows = (row.split() for row in table.split(";"))
    return {int(numbers[kernel.column()]): name for name, *numbers in rows}


def _filter(in_namespaces: bool) -> list[Instruction]:
    def when(number: int, *steps: Instruction) -> list[Instruction]:
        return [(JUMP_IF_EQUAL, 0, len(steps), number), *steps] if number >= 0 else []

    def each(table: str, verdict: int) -> list[Instruction]:
        return [step for call in _calls_in(table) for step in when(call, (RETURN, 0, 0, verdict))]

    def argument(position: int) -> Instruction:
        return LOAD, 0, 0, 16 + 8 * position

    column, allow, refuse = kernel.column(), (RETURN, 0, 0, ALLOW), (RETURN, 0, 0, REFUSE)
    steps = [
        (_JUMP_IF_AT_LEAST, 0, 1, _FIRST_UNREVIEWED_CALL),
        (RETURN, 0, 0, _NO_SUCH_CALL),
        # Its flags are out of a filter's sight. The C library falls back to `clone`.
        *when(_CLONE3, (RETURN, 0, 0, _NO_SUCH_CALL)),
        *each(_REFUSED, REFUSE),
        *each(_FORKS, _ASK_THE_SERVER),
        *when(
            _CLONE[column],
            argument(0),
            (_JUMP_IF_ANY_BIT, 0, 1, _CLONE_PARENT | _CLONE_NEWUSER),
            refuse,
            (RETURN, 0, 0, _ASK_THE_SERVER),
        ),
        *when(_PRLIMIT[column], argument(0), (JUMP_IF_EQUAL, 0, 1, 0), allow, refuse),
    ]
    if in_namespaces:
        families = [step for family in _PRIVATE_FAMILIES for step in when(family, allow)]
        return [*steps, *when(_SOCKET[column], argument(0), *families, refuse), allow]
    return [
        *steps,
        *each(_REACHING_OUT, REFUSE),
        *each(_MADE_BY_THE_SERVER, _ASK_THE_SERVER),
        *each(_IGNORED, _SUCCEED),
        *([] if _guards_signals() else each(_SIGNALS, REFUSE)),
        # asyncio needs a pair of streams. A datagram socket could send to any address.
        *when(
            _SOCKETPAIR[column],
            argument(1),
            (_AND, 0, 0, 0xF),
            (JUMP_IF_EQUAL, 0, 1, socket.SOCK_STREAM),
            allow,
            refuse,
        ),
        allow,
    ]


def limit_resources(memory_bytes: int, file_bytes: int) -> None:
    """For each process. These need no isolation, and so hold on macOS too."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    with contextlib.suppress(ValueError):  # macOS may refuse it.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))


def enter(
    readable: Iterable[str], listable: Iterable[str], writable: Iterable[str], in_namespaces: bool
) -> int:
    """Confine this process and its children for good. Raises OSError.

    Returns the descriptor on which they ask the server for a call: see `answer`.
    """
    kernel.forbid_new_privileges()
    rules = [(path, _EXECUTE | _READ_FILE | _LIST) for path in readable]
    rules += [(path, _LIST) for path in listable]
    rules += [(path, _ALL_RIGHTS) for path in (*writable, os.devnull)]
    if in_namespaces:  # These are the namespaces' own.
        rules += [("/", _LIST), ("/etc", _READ_FILE), ("/proc", _READ_FILE), ("/dev", _ALL_RIGHTS)]
    _restrict(_ALL_RIGHTS, rules)
    kernel.drop_privileges()
    program = kernel.Filter(_filter(in_namespaces))
    return syscall(_SECCOMP[kernel.column()], _SET_FILTER, _NEW_LISTENER, program.address)


def all_but(path: Path, hidden: set[Path], above_hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only allow. To hide a folder, each of its neighbours is allowed by name."""
    if path in above_hidden:
        for child in path.iterdir():
            if not (child.is_symlink() and child.is_dir()):
                yield from all_but(child, hidden, above_hidden)
    elif path not in hidden:
        yield path


def hide(hidden: Collection[str], kept: Collection[str]) -> None:
    """Lets this process use every file but the hidden ones. Raises OSError.

    It can then make no file in a folder that has a hidden one somewhere below.
    """
    kernel.forbid_new_privileges()
    paths = set(map(Path, hidden))
    above = {parent for path in paths for parent in path.parents}
    allowed = (one for root in ("/", *kept) for one in all_but(Path(root), paths, above))
    rules = [(str(path), _ALL_RIGHTS) for path in allowed if not path.is_symlink()]
    _restrict(_ALL_RIGHTS, [("/", _LIST), *rules])


def separate_from_parent() -> None:
    """After a fork in the jail: the child can no longer signal the process that it came from."""
    if _guards_signals():
        # Every ruleset refuses to move a file between folders, unless it says otherwise.
        _restrict(_REFER, [("/", _REFER)])


def _change_file(pid: int, call: str, arguments: list[int], writable: Collection[str]) -> None:
    """Makes a process's `chmod` or `utimensat` for it, if the file is in a writable folder.

    The file is opened once, and then checked and changed, so the process cannot swap it between.
    """
    if call == "chmod":
        arguments = [_AT_CWD, *arguments]
    elif call == "fchmod":
        arguments = [arguments[0], 0, arguments[1]]
    start, path_address, value = ctypes.c_int(arguments[0]).value, arguments[1], arguments[2]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        path = os.pread(memory.fileno(), _MAX_PATH_BYTES, path_address) if path_address else b""
        times = os.pread(memory.fileno(), 32, value) if call == "utimensat" and value else None
    place = f"/proc/{pid}/cwd" if start == _AT_CWD else f"/proc/{pid}/fd/{start}"
    if path_address:
        place = os.path.join(place, os.fsdecode(path.partition(b"\0")[0]))
    follows = call != "utimensat" or not arguments[3] & _AT_NO_FOLLOW
    target = os.open(place, os.O_PATH if follows else os.O_PATH | os.O_NOFOLLOW)
    try:
        handle = f"/proc/self/fd/{target}"
        if not f"{os.readlink(handle)}/".startswith(tuple(f"{one}/" for one in writable)):
            raise OSError(errno.EPERM, "outside the jail")
        if call == "utimensat":
            kernel.checked(libc.utimensat(_AT_CWD, handle.encode(), times, 0), call)
        else:
            os.chmod(handle, value & 0o1777)
    finally:
        os.close(target)


def answer(listener: int, may_fork: Callable[[], bool], writable: Collection[str]) -> None:
    """For the server, when the listener is readable. RLIMIT_NPROC would not bind root."""
    question = bytearray(80)
    with contextlib.suppress(FileNotFoundError):  # The process that asked has died.
        fcntl.ioctl(listener, _RECEIVE_QUESTION, question)
        pid, number, *arguments = struct.unpack("8xI4xi12x6q", question)
        error, flags = 0, 0
        if call := _calls_in(_MADE_BY_THE_SERVER).get(number):
            try:
                _change_file(pid, call, arguments, writable)
            except OSError as refusal:
                error = refusal.errno or errno.EPERM
        elif may_fork():
            flags = _CONTINUE
        else:
            error = errno.EAGAIN
        fcntl.ioctl(listener, _SEND_ANSWER, question[:8] + struct.pack("qiI", 0, -error, flags))
