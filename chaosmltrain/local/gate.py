"""Learn of each file that a process or its descendants are about to change, while the kernel holds them.

It is a seccomp filter with a listener (Linux 5.5), which needs no root. Reads and writes to open files pass
untouched. If the listener dies, those processes can change no further file.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from chaosmltrain.activity.messages import Problem, logger

_Started = TypeVar("_Started")


class Write(NamedTuple):
    path: str
    # It changes the file's own bytes, and not only what that name stands for.
    in_place: bool = False
    # For a rename or a hard link: the file's present name.
    source: str | None = None
    # Afterwards the name stands for a new file, or for an emptied one.
    is_fresh: bool = False
    # For a rename: what `path` stands for takes the name `source` in turn.
    is_swap: bool = False
    # The name of a program that hides its memory. Then `path` is only its folder in /proc.
    hidden_by: str | None = None


class _Call(NamedTuple):
    """A system call's number on each of `_MACHINES`, and which of its arguments are what."""

    numbers: tuple[int, int | None]
    # The folder that a path is relative to, if the call names one, and the path. Or an open file alone.
    path: tuple[int | None, int | None]
    in_place: bool = False
    source: tuple[int | None, int] | None = None
    flags: int | None = None
    is_fresh: bool = False


# The kernel's name for each, and the number of `seccomp` there.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
_OPENAT2 = _Call((437, 437), (0, 1), in_place=True)
_TRUNCATE, _FTRUNCATE = _Call((76, 45), (None, 0), in_place=True), _Call((77, 46), (0, None), in_place=True)
_RENAMEAT2, _RENAME_EXCHANGE = _Call((316, 276), (2, 3), source=(0, 1)), 2
_CALLS = (
    _Call((2, None), (None, 0), in_place=True, flags=1),  # open
    _Call((257, 56), (0, 1), in_place=True, flags=2),  # openat
    _OPENAT2,
    _Call((85, None), (None, 0), in_place=True, is_fresh=True),  # creat
    _TRUNCATE,
    _FTRUNCATE,
    _Call((82, None), (None, 1), source=(None, 0)),  # rename
    _Call((264, 38), (2, 3), source=(0, 1)),  # renameat
    _RENAMEAT2,
    _Call((87, None), (None, 0)),  # unlink
    _Call((263, 35), (0, 1)),  # unlinkat
    _Call((84, None), (None, 0)),  # rmdir
    _Call((83, None), (None, 0)),  # mkdir
    _Call((258, 34), (0, 1)),  # mkdirat
    _Call((86, None), (None, 1), source=(None, 0)),  # link
    _Call((265, 37), (2, 3), source=(0, 1)),  # linkat
    _Call((88, None), (None, 1), is_fresh=True),  # symlink
    _Call((266, 36), (1, 2), is_fresh=True),  # symlinkat
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_PR_SET_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _ONLY_KILL_INTERRUPTS = 38, 1, 8, 32
_RECEIVE, _SEND, _IS_WAITING, _CONTINUE = 0xC0502100, 0xC0182101, 0x80082102, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_FDCWD, _LONGEST_PATH = -100, 4096
# These name something else in each process.
_NOT_FILES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std")
_TRIAL_SECONDS = 10


def why_unavailable() -> str | None:
    """A clause. It takes a real write to tell: before Linux 5.5, a listener cannot let one go on."""
    seen: set[str] = set()

    def allows(write: Write) -> bool:
        seen.add(write.path)
        return True

    command = [sys.executable, "-ISB", "-c", f"open({os.devnull!r}, 'w')"]
    trial = partial(subprocess.run, command, capture_output=True, check=True, timeout=_TRIAL_SECONDS)
    try:
        behind_gate(trial, allows)
    except Problem as problem:
        return str(problem)
    except (OSError, subprocess.SubprocessError):
        return "a trial write did not get past the seccomp listener, which takes Linux 5.5"
    return None if os.devnull in seen else "the path of a trial write could not be read from /proc/PID/mem"


def behind_gate(start: Callable[[], _Started], allows: Callable[[Write], bool]) -> _Started:
    """Call `start`. Each process that it starts has to ask `allows`, on another thread, before a change."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        raise Problem("that takes Linux on x86-64 or ARM64")
    column = list(_MACHINES).index(platform.machine())
    calls = {number: call for call in _CALLS if (number := call.numbers[column])}
    # A filter is for good, and passes to all that its thread starts. So it gets a thread of its own.
    with ThreadPoolExecutor(1) as thread:
        listener = thread.submit(_install, calls).result()
        threading.Thread(target=_listen, args=(listener, calls, allows), daemon=True).start()
        return thread.submit(start).result()


def _install(calls: dict[int, _Call]) -> int:
    machine, seccomp = _MACHINES[platform.machine()]
    steps = [struct.pack("HBBI", *step) for step in _filter(machine, calls)]
    code, libc = ctypes.create_string_buffer(b"".join(steps)), ctypes.CDLL(None, use_errno=True)
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # Before Linux 5.19, a signal may interrupt a call that is held.
    for flags in (_NEW_LISTENER | _ONLY_KILL_INTERRUPTS, _NEW_LISTENER):
        if (listener := int(libc.syscall(seccomp, _SET_FILTER, flags, program))) >= 0:
            return listener
    raise Problem(f"the kernel refuses a seccomp listener ({os.strerror(ctypes.get_errno())})")


def _filter(machine: int, calls: dict[int, _Call]) -> Iterator[tuple[int, int, int, int]]:
    """Classic BPF: an operation, how many steps to skip if it holds and if not, and its operand."""
    ask, allow = (_RETURN, 0, 0, _ASK), (_RETURN, 0, 0, _ALLOW)
    yield from ((_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine), allow, (_LOAD, 0, 0, 0))
    for number, call in calls.items():
        then = [ask]
        if call.flags is not None:
            then = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _WRITING), ask, allow]
        elif call is _FTRUNCATE:  # Only to a length of 0: a data loader sizes shared memory for each batch.
            then = [(_LOAD, 0, 0, 16 + 8), (_IF_EQUAL, 0, 1, 0), ask, allow]
        yield from ((_IF_EQUAL, 0, len(then), number), *then)
    yield allow


def _listen(listener: int, calls: dict[int, _Call], allows: Callable[[Write], bool]) -> None:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    try:
        while waiting.poll()[0][1] != select.POLLHUP:
            with suppress(_Gone):
                _ask(listener, _RECEIVE, request := bytearray(_REQUEST.size))
                key, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
                write = _write_of(thread, calls[number], arguments)
                # A process that is dying looks like one that hides its memory.
                _ask(listener, _IS_WAITING, struct.pack("Q", key))
                answer = (0, _CONTINUE) if write is None or allows(write) else (-errno.EROFS, 0)
                _ask(listener, _SEND, _RESPONSE.pack(key, 0, *answer))
    except OSError as error:
        logger.warning("The seccomp listener failed, so what runs behind it can change no file: %s", error)
    finally:
        os.close(listener)


class _Gone(Exception):
    """The process was killed, or its call was interrupted."""


def _ask(listener: int, operation: int, argument: bytes | bytearray) -> None:
    try:
        fcntl.ioctl(listener, operation, argument)
    except FileNotFoundError:
        raise _Gone from None
    except InterruptedError:  # The process is still waiting.
        _ask(listener, operation, argument)


def _write_of(thread: int, call: _Call, arguments: list[int]) -> Write | None:
    try:
        return _decoded(thread, call, arguments)
    except OverflowError:
        return None
    except OSError as error:
        # With a bad address or descriptor, the call fails by itself.
        if not isinstance(error, PermissionError) and error.filename != f"/proc/{thread}/mem":
            return None
    name = "a process"
    with suppress(OSError):
        name = Path(f"/proc/{thread}/comm").read_text(errors="replace").strip() or name
    return Write(f"/proc/{thread}", hidden_by=name)


def _decoded(thread: int, call: _Call, arguments: list[int]) -> Write | None:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:

        def read(argument: int, size: int) -> bytes:
            return os.pread(memory.fileno(), size, arguments[argument])

        def path(folder: int | None, name: int | None) -> str:
            base = _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
            text = "" if name is None else os.fsdecode(read(name, _LONGEST_PATH).partition(b"\0")[0])
            link = f"/proc/{thread}/{'cwd' if base == _AT_FDCWD else f'fd/{base}'}"
            return text if text.startswith("/") else os.path.join(os.readlink(link), text)

        flags = 0 if call.flags is None else arguments[call.flags]
        if call is _OPENAT2 and not (flags := int.from_bytes(read(2, 8), sys.byteorder)) & _WRITING:
            return None
        target, source = path(*call.path), call.source and named(path(*call.source))
    if target.startswith(_NOT_FILES):
        return None
    empties = flags & os.O_TRUNC or (call in (_TRUNCATE, _FTRUNCATE) and not arguments[1])
    # An exclusive `open` of a name that is taken changes nothing.
    is_fresh = not os.path.lexists(target) if flags & os.O_EXCL else bool(call.is_fresh or source or empties)
    target = os.path.realpath(target) if call.in_place else named(target)
    if call is _FTRUNCATE and not os.path.exists(target):
        return None  # The file has no name.
    is_swap = call is _RENAMEAT2 and bool(arguments[4] & _RENAME_EXCHANGE)
    return Write(target, call.in_place, source, is_fresh, is_swap)


def named(path: str) -> str:
    """Without links, but for the last part: these calls act on a link itself."""
    folder, name = os.path.split(path.rstrip("/") or "/")
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))
