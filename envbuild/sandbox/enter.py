"""Confines a command and runs it. It is a program of its own, since only a lone thread can unshare.

It stays as the command's parent, and kills it on SIGTERM, which it also gets when envbuild dies.
It imports little, because a build starts it hundreds of times.

Under Landlock and seccomp the command is one thread, with only the system calls for memory and files. It
can learn a path's size and times, but cannot open it.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import stat
import struct
import sys
import warnings  # noqa: F401  # execvpe imports it, and by then this Python's files are out of reach.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REQUEST = "ENVBUILD_SANDBOX"
NAMESPACES, LANDLOCK = "namespaces", "Landlock"
FILES, REMOVED = "files", "removed"
"""In a layer's folder: what it adds, and the paths that it deletes below it, each ended by a zero byte."""

FAILED = 125
"""The exit code if the command was never started."""
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_OWN_FOLDERS = {"/dev": "tmpfs", "/dev/shm": "tmpfs", "/tmp": "tmpfs", "/proc": "proc"}
_STREAMS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "fd/0",
    "/dev/stdout": "fd/1",
    "/dev/stderr": "fd/2",
}
_KERNEL_SETTINGS = ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")
"""Under /proc. Root can write these with no capability."""

# From the kernel's headers.
_NEW_USER = 0x10000000
_NEW_MOUNT_UTS_IPC_PID_NET = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000 | 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE, _DETACH = 1, 32, 0x1000, 0x4000, 0x80000, 2
_MOUNT_OPTIONS = {"nosuid": 2, "nodev": 4, "noexec": 8}
_SET_DEATH_SIGNAL, _SET_SECCOMP, _NO_NEW_PRIVILEGES = 1, 22, 38
_CAPABILITIES_V3, _DAC_OVERRIDE = 0x20080522, 1 << 1
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_JOIN_NEW_KEYRING = 1
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_KEYCTL = {"x86_64": 250, "aarch64": 219}
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RIGHTS_BY_VERSION = {1: (1 << 13) - 1, 2: (1 << 14) - 1, 3: (1 << 15) - 1}
_RIGHTS_TO_READ, _RIGHTS_ON_A_FILE = 0b1101, 0b111 | 1 << 14
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NO_SUCH_CALL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000 | 38
_COMPUTING_CALLS = {
    "x86_64": """
        read=0 write=1 readv=19 writev=20 pread64=17 lseek=8 open=2 openat=257 close=3 dup=32 fcntl=72
        getdents64=217 getcwd=79 stat=4 lstat=6 fstat=5 newfstatat=262 statx=332 access=21 faccessat=269
        readlink=89 readlinkat=267 mkdir=83 mkdirat=258 symlink=88 rename=82 renameat=264 unlink=87
        unlinkat=263 mmap=9 mprotect=10 munmap=11 mremap=25 brk=12 futex=202 rt_sigaction=13
        rt_sigprocmask=14 rt_sigreturn=15 arch_prctl=158 set_tid_address=218 getrandom=318 clock_gettime=228
        clock_nanosleep=230 uname=63 getpid=39 gettid=186 getuid=102 geteuid=107 getgid=104 getegid=108
        execve=59 exit_group=231
    """,
    "aarch64": """
        read=63 write=64 readv=65 writev=66 pread64=67 lseek=62 openat=56 close=57 dup=23 fcntl=25
        getdents64=61 getcwd=17 fstat=80 newfstatat=79 statx=291 faccessat=48 readlinkat=78 mkdirat=34
        symlinkat=36 renameat=38 unlinkat=35 mmap=222 mprotect=226 munmap=215 mremap=216 brk=214 futex=98
        rt_sigaction=134 rt_sigprocmask=135 rt_sigreturn=139 set_tid_address=96 getrandom=278
        clock_gettime=113 clock_nanosleep=115 uname=160 getpid=172 gettid=178 getuid=174 geteuid=175
        getgid=176 getegid=177 execve=221 exit_group=94
    """,
}


def _call(function: str, *arguments: object, name: str = "") -> int:
    """A function of the C library. `name` is what an error calls it."""
    values = (os.fsencode(value) if isinstance(value, str) else value for value in arguments)
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in values]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(f"{name or function}: {os.strerror(ctypes.get_errno())}")
    return result


def _unshare() -> None:
    """Root needs no user namespace, in which it could not reach a folder that another user owns."""
    try:
        _call("unshare", _NEW_MOUNT_UTS_IPC_PID_NET)
    except OSError:
        _become(os.geteuid(), os.getegid(), _NEW_MOUNT_UTS_IPC_PID_NET)


def _become(user: int, group: int, namespaces: int = 0) -> None:
    """Enters a user namespace in which the present user has these numbers."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{user} {os.geteuid()} 1",
        "gid_map": f"{group} {os.getegid()} 1",
    }
    _call("unshare", _NEW_USER | namespaces)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _mount(source: str, target: str, kind: str | None = None, flags: int = 0) -> None:
    _call("mount", source, target, kind, flags, None, name=f"mount {source}")


def _make_mount_point(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))


def _bind(source: str, target: str, writable: bool) -> None:
    mode = os.stat(source).st_mode
    _make_mount_point(source, target)
    _mount(source, target, flags=_BIND | _RECURSIVE)
    if not writable or stat.S_ISCHR(mode):  # A device still takes writes, but no new owner or mode.
        _make_read_only(target)


def _make_read_only(top: str) -> None:
    """Each mount at or under `top`. Its other options must be repeated."""
    with open("/host/proc/self/mountinfo", "rb") as table:
        mounts = {fields[4]: fields[5] for fields in map(bytes.split, table)}
    for escaped, options in mounts.items():
        path = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped))
        if f"{path}/".startswith(f"{top}/"):
            kept = sum(_MOUNT_OPTIONS.get(option, 0) for option in options.decode().split(","))
            try:
                _mount(path, path, flags=_REMOUNT | _BIND | _READ_ONLY | kept)
            except OSError:
                if os.access(path, os.W_OK) and os.path.ismount(path):  # Else it is out of reach, or covered.
                    raise


def _pivot(root: str, old: str) -> None:
    _call("syscall", _PIVOT_ROOT[os.uname().machine], root, old, name="pivot_root")


def _lower_folders(layers: list[str]) -> list[str]:
    """For overlayfs, from the top down, and with short names, as all its options must fit a page.

    What a layer deletes goes into a folder of its own just below it. That is in memory, so the cache needs
    neither devices nor extended attributes.
    """
    names = []
    for number, layer in enumerate(dict.fromkeys(reversed(layers))):
        os.symlink(f"/host{layer}/{FILES}", f"{number}")
        names.append(f"{number}")
        with open(f"/host{layer}/{REMOVED}", "rb") as listing:
            removed = sorted(set(map(os.fsdecode, listing.read().split(b"\0")[:-1])))
        if "/" in removed:
            break
        for path in removed:
            try:
                os.makedirs(f"{number}-{os.path.dirname(path)}", exist_ok=True)
                os.mknod(f"{number}-{path}", stat.S_IFCHR, 0)
            except (FileExistsError, NotADirectoryError):
                continue  # A folder above it is deleted too.
        if removed:
            names.append(f"{number}-")
    return names


def _mount_layers(layers: list[str], mounts: dict[str, str]) -> None:
    """At /image, with its changes in memory. `mounts` are the sources of what will be mounted in it.

    Their places are made above the layers, so that no link of an image leads a mount elsewhere.
    """
    for folder in ("/image", "/changes", "/work"):
        os.mkdir(folder)
    for target, source in mounts.items():
        _make_mount_point(source, f"/changes{target}")
    options = f"userxattr,upperdir=/changes,workdir=/work,lowerdir={':'.join(_lower_folders(layers))}"
    _call("mount", "overlay", "/image", "overlay", 0, options, name="mount overlay")


def _as_a_stranger(folder: str = "", parent_is_open: bool = False) -> dict[str, bool]:
    """Closes what /image keeps from other users, since here the program owns every file.

    Returns each folder that others may write and its parent not, or the reverse.
    """
    is_open = bool(os.lstat(f"/image{folder}").st_mode & stat.S_IWOTH)
    changes = {folder: is_open} if is_open != parent_is_open else {}
    for entry in list(os.scandir(f"/image{folder}")):
        if entry.is_symlink():
            continue
        mode = entry.stat().st_mode
        if entry.is_dir() and mode & stat.S_IXOTH:
            changes |= _as_a_stranger(f"{folder}/{entry.name}", is_open)
        if entry.is_file() and not mode & stat.S_IROTH:
            os.unlink(entry.path)  # A new mode would copy the file into memory.
            os.close(os.open(entry.path, os.O_CREAT, 0))
        elif mode >> 6 & ~mode & (stat.S_IROTH | stat.S_IXOTH):
            os.chmod(entry.path, (mode & stat.S_IRWXO) * 0o111)
    return changes


def _show_layers(image: dict[str, Any], mounts: dict[str, str]) -> None:
    _mount_layers(image["folders"], mounts)
    folders = {"": False, **_as_a_stranger()} if image["as_stranger"] else {"": True}
    for folder, writable in sorted(folders.items()):
        _bind(f"/image{folder}", f"/new{folder}", writable)


def _make_root(shared: dict[str, bool], request: dict[str, Any]) -> None:
    """Builds the new root at /new, with the host's at /host, and then leaves the host's behind."""
    places, image = request["places"], request["image"]
    is_root = image is not None and image["at"] == "/"
    own = {path: kind for path, kind in _OWN_FOLDERS.items() if not (is_root and path == "/tmp")}
    if is_root:  # A link in a shared folder is seen through that folder, and nothing can be mounted on it.
        folders = tuple(f"{path}/" for path in shared if path not in places)
        links = {path for path in shared if os.path.islink(path) and path.startswith(folders)}
        shared = {path: writable for path, writable in shared.items() if path in places or path not in links}
    real = {path: path if is_root else os.path.realpath(path) for path in (*own, *shared)}
    binds = {
        places.get(path, real[path]): (f"/host{os.path.realpath(path)}", writable)
        for path, writable in shared.items()
    }
    real = {path: target for path, target in real.items() if path not in places}
    mask = os.umask(0o022)
    sys.path.clear()  # No module may be imported from the new root.
    _mount("/", "/", flags=_RECURSIVE | _SLAVE)
    _mount("tmpfs", "/dev", "tmpfs")
    os.mkdir("/dev/host")
    _pivot("/dev", "/dev/host")
    os.chdir("/")
    os.mkdir("/new")
    if is_root:
        _show_layers(image, dict.fromkeys(own, "/") | {place: bind[0] for place, bind in binds.items()})
    elif "/" in binds:
        _bind("/host", "/new", binds.pop("/")[1])
    else:
        _mount("tmpfs", "/new", "tmpfs")
    if image and not is_root:
        _mount_layers(image["folders"], {})
        binds[image["at"]] = ("/image", False)
    for folder, kind in own.items():
        os.makedirs(f"/new{real[folder]}", exist_ok=True)
        _mount(kind, f"/new{real[folder]}", kind, _MOUNT_OPTIONS["nosuid"] | _MOUNT_OPTIONS["nodev"])
    for path in filter(os.path.exists, (f"/new/proc/{name}" for name in _KERNEL_SETTINGS)):
        _bind(path, path, writable=False)
    for path, (source, writable) in sorted(binds.items()):
        _bind(source, f"/new{path}", writable)
    os.chdir("/new")
    _pivot(".", ".")
    _call("umount2", ".", _DETACH)
    for path, target in sorted({**real, **_STREAMS}.items()):
        if not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(target, path)
    if not is_root:
        os.umask(mask)


def _use_namespaces(shared: dict[str, bool], request: dict[str, Any]) -> None:
    _make_root(shared, request)
    any_socket = _call("socket", 2, 2, 0)  # AF_INET, SOCK_DGRAM
    _call("ioctl", any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP), name="loopback")
    os.close(any_socket)
    _call("sethostname", "localhost", len("localhost"))  # torch.distributed looks the host's name up.
    # The session's keyring can hold logins. Where this fails, the program can reach no keyring either.
    ctypes.CDLL(None).syscall(_KEYCTL[os.uname().machine], _JOIN_NEW_KEYRING, None)


def _use_landlock(shared: dict[str, bool]) -> None:
    version = _call("syscall", _CREATE_RULESET, None, 0, 1, name="landlock_create_ruleset")
    handled = _RIGHTS_BY_VERSION[min(version, max(_RIGHTS_BY_VERSION))]
    rules = _call("syscall", _CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    for path, writable in shared.items():
        rights = handled if writable else _RIGHTS_TO_READ
        if not os.path.isdir(path):
            rights &= _RIGHTS_ON_A_FILE
        _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
    _call("syscall", _RESTRICT_SELF, rules, 0, name="landlock_restrict_self")


def _allow_only_computing() -> None:
    """Landlock alone leaves sockets, signals, keyrings and the modes of files open."""
    machine = os.uname().machine
    calls = [int(entry.partition("=")[2]) for entry in _COMPUTING_CALLS[machine].split()]
    steps = [
        (_LOAD, 0, 0, 4),  # The architecture.
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, _AUDIT_ARCH[machine]),
        (_LOAD, 0, 0, 0),  # The call's number.
        *((_JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)),
        (_RETURN, 0, 0, _NO_SUCH_CALL),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), name="seccomp")


def _drop_capabilities() -> None:
    """Root keeps the one by which it reads another user's files, among those that it is given."""
    header, held = struct.pack("Ii", _CAPABILITIES_V3, 0), ctypes.create_string_buffer(24)
    _call("capget", header, held)
    kept = struct.unpack_from("I", held)[0] & _DAC_OVERRIDE if os.geteuid() == 0 else 0
    _call("capset", header, struct.pack("II16x", kept, kept))


def _wait(child: int) -> int:
    """The child's exit code, as a shell gives it."""
    while signal.sigwait({signal.SIGTERM, signal.SIGCHLD}) == signal.SIGCHLD:
        if os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            break
    os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def main() -> int:
    request = json.loads(os.environ[REQUEST])
    in_namespaces = request["mechanism"] == NAMESPACES
    if in_namespaces:
        _unshare()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
    _call("prctl", _SET_DEATH_SIGNAL, signal.SIGTERM)
    if os.getppid() != request["parent"]:
        return FAILED
    # The child is the first process of its namespace, so all the others die with it.
    if child := os.fork():
        return _wait(child)

    _call("prctl", _SET_DEATH_SIGNAL, signal.SIGKILL)
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    shared = dict.fromkeys(request["readable"], False) | dict.fromkeys(
        [*request["writable"], *_DEVICES], True
    )
    image = request["image"]
    if in_namespaces:
        _use_namespaces(shared, request)
    else:
        _use_landlock(shared)
    if image and not image["as_stranger"]:  # An image need not hold the folder that it names.
        os.makedirs(request["working_folder"], exist_ok=True)
    os.chdir(request["working_folder"])
    if image and image["user"]:
        _become(*image["user"])
    _drop_capabilities()
    if not in_namespaces:
        _allow_only_computing()
    if command := request["command"]:
        os.execvpe(command[0], command, request["variables"])
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED)
