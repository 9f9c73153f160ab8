"""Private mounts, network and process ids for the jail. They need no root, where Linux allows it.

The process gets a new root that holds only what it may see. So even what Landlock does not guard,
such as a file's mode or a Unix socket, is out of its reach.
"""

import fcntl
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sparring.server.sandbox import kernel
from sparring.server.sandbox.kernel import checked, libc, longs

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = 1 << 17, 1 << 27, 1 << 28, 1 << 29, 1 << 30
_NO_SUID, _NO_DEVICES, _NO_EXEC, _BIND, _RECURSIVE, _PRIVATE = 2, 4, 8, 1 << 12, 1 << 14, 1 << 18
_READ_ONLY, _AT_RECURSIVE, _AT_CWD, _DETACH = 1, 0x8000, -100, 2
_PIVOT_ROOT, _MOUNT_SETATTR = (155, 41), 442
_SET_INTERFACE_FLAGS, _UP, _PR_SET_PDEATHSIG = 0x8914, 1, 1
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    checked(libc.mount(*paths, kind.encode(), *longs(flags), options.encode()), f"mount {target}")


def _set_attributes(target: str, flags: int, add: int, remove: int) -> None:
    call, attributes = longs(_MOUNT_SETATTR, _AT_CWD), struct.pack("4Q", add, remove, 0, 0)
    result = libc.syscall(*call, os.fsencode(target), *longs(flags), attributes, *longs(32))
    checked(result, f"mount_setattr {target}")


def _bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.mknod(target)
    _mount(source, target, flags=_BIND | _RECURSIVE)


def _mask(target: str, unreadable_file: str) -> None:
    if os.path.isdir(target):
        _mount("tmpfs", target, "tmpfs", options="mode=111")
    elif os.path.exists(target):
        _mount(unreadable_file, target, flags=_BIND)


def _write_settings(root: str) -> None:
    """Of the system's own, these would name its users and its neighbours."""
    files = {
        "hosts": f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n",
        "passwd": f"tester:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n",
        "group": f"tester:x:{os.getgid()}:\n",
        "nsswitch.conf": "hosts: files\n",
    }
    os.mkdir(f"{root}/etc")
    for name, text in files.items():
        Path(root, "etc", name).write_text(text)


def _raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with suppress(OSError):  # A port that one run closed is then free for the next at once.
        Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")


def _wait_and_exit(child: int, lifeline: int) -> None:
    """When process 1 of a namespace dies, the kernel ends all the others."""
    poll = select.poll()
    poll.register(kernel.syscall(kernel.PIDFD_OPEN, child, 0), select.POLLIN)
    poll.register(lifeline, select.POLLHUP)
    poll.poll()
    os.kill(child, signal.SIGKILL)
    os._exit(0 if os.waitpid(child, 0)[1] == 0 else 1)


def _unshare(lifeline: int, others: int = 0) -> None:
    user, group = os.getuid(), os.getgid()
    checked(libc.unshare(_MOUNTS | _USERS | _PROCESSES | others), "unshare")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    if child := os.fork():
        _wait_and_exit(child, lifeline)
    libc.prctl(*longs(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
    os.setsid()


def enter(
    root: str,
    lifeline: int,
    readable: Iterable[str],
    hidden: Iterable[str],
    links: Mapping[str, str],
    writable: Mapping[str, str],
) -> None:
    """Returns in a child, which is process 1 and lives until the socket `lifeline` is closed.

    `root` is an empty folder to build in. Each path in `readable` keeps its place, without the
    paths in `hidden`. `writable` gives each writable place its folder. Raises OSError.
    """
    assert sys.platform == "linux"
    _unshare(lifeline, _IPC | _NETWORK)
    _raise_loopback()
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    _mount("tmpfs", root, "tmpfs", options="mode=755")
    os.mknod(unreadable_file := f"{root}/.hidden", 0)
    _write_settings(root)
    sources = dict.fromkeys(hidden, "") | {path: path for path in (*readable, *_DEVICES)}
    for place, source in sorted((sources | dict(writable)).items()):  # A parent sorts first.
        if not source:
            _mask(root + place, unreadable_file)
        elif os.path.exists(source):
            _bind(source, root + place)
    for place, target in (_DEVICE_LINKS | dict(links)).items():
        if not os.path.lexists(root + place):
            os.makedirs(os.path.dirname(root + place), exist_ok=True)
            os.symlink(target, root + place)
    for kind, place, flags, options in [
        ("proc", "/proc", _NO_SUID | _NO_DEVICES | _NO_EXEC, ""),
        ("devpts", "/dev/pts", _NO_SUID | _NO_EXEC, "newinstance,ptmxmode=666,max=32"),
    ]:
        os.makedirs(root + place, exist_ok=True)
        with suppress(OSError):  # A container may forbid it, and few tests need either.
            _mount(kind, root + place, kind, flags, options)
    _set_attributes(root, _AT_RECURSIVE, add=_READ_ONLY, remove=0)
    for place in writable:
        _set_attributes(root + place, 0, add=0, remove=_READ_ONLY)
    here = os.getcwd()
    os.chdir(root)
    checked(libc.syscall(*longs(_PIVOT_ROOT[kernel.column()]), b".", b"."), "pivot_root")
    checked(libc.umount2(b".", _DETACH), "umount")
    os.chdir(here)


def hide(lifeline: int, hidden: Iterable[str], kept: Iterable[str]) -> None:
    """Returns in a child, as `enter` does. It has the whole system, with `hidden` left empty.

    A path in `kept` stays as it is, though it lies in a hidden folder. Raises OSError.
    """
    _unshare(lifeline)
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    with suppress(OSError):  # A container may forbid it. Others' variables stay unreadable.
        _mount("proc", "/proc", "proc", _NO_SUID | _NO_DEVICES | _NO_EXEC)
    masks = dict.fromkeys(hidden, "")
    covered = (path for path in kept if any(path.startswith(f"{one}/") for one in masks))
    # Each is opened first, since its path is about to be covered.
    sources = {path: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in covered}
    for place, source in sorted((sources | masks).items()):
        if source:
            _bind(source, place)
        else:
            _mask(place, os.devnull)
